"""`rhotl.analyze`: reads reviews, extracts their opinions, aggregates them and writes outputs."""

import contextlib
import itertools
import logging
import os
import pathlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from rhotl.analysis.aggregation import Report, aggregate_opinions
from rhotl.analysis.exports import (
    WORKSHEET_NAMES,
    make_opinion_table,
    write_analysis_json,
    write_analysis_workbook,
)
from rhotl.analysis.metadata import read_metadata
from rhotl.analysis.opinions import index_opinions
from rhotl.analysis.options import AnalysisOptions
from rhotl.analysis.results import Analysis
from rhotl.aspects import (
    Topics,
    discover_topics,
    extract_review_aspects,
    read_topics,
    require_aspect_model,
    write_topics,
)
from rhotl.classifier.base import Classifier
from rhotl.classifier.pretrained import load_model
from rhotl.classifier.table_prediction import format_statuses
from rhotl.errors import RhotlError
from rhotl.reporting.summary import PolarityScale
from rhotl.tabular.readers import InputTables, open_inputs
from rhotl.tabular.schema import find_text_column
from rhotl.tabular.table import Table
from rhotl.tabular.writers import Worksheet, check_replaceable_workbook
from rhotl.utils.console import open_progress_bar
from rhotl.utils.decoding import get_display_name
from rhotl.utils.filesystem import (
    check_not_input,
    check_output_file,
    get_suffix,
    to_path,
    write_atomically,
)

logger = logging.getLogger("rhotl")

_OUTPUT_SUFFIXES = (".html", ".htm", ".xlsx", ".json")


def analyze(
    data: Any,
    output: epath.PathLike | Sequence[epath.PathLike] = (),
    *,
    model: Classifier | epath.PathLike | None = None,
    topics: epath.PathLike | Topics | Mapping[str, Sequence[str]] | None = None,
    group_by: str | None = None,
    date_column: str | None = None,
    rating_column: str | None = None,
    text_column: str | None = None,
    date_order: str | None = None,
    period: str | None = None,
    report_language: str | None = None,
    count_duplicates: bool = False,
    save_topics: epath.PathLike | None = None,
    overwrite: bool = False,
    progress: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
    input_format: str | None = None,
) -> Analysis:
    """Finds what reviewers praise and complain about, by group and over time.

    Args:
        data: The path of a table, a list of `pathlib.Path`s, a list of texts, a pandas or Polars
            data frame, or a mapping from column names to lists.
        output: Files to write, each ending in .html, .xlsx or .json.
        model: A two-level model or its directory. The default is the shipped models.
        topics: A topics file, or a mapping from each topic's name to its keywords. The default is
            the shipped topics, and those discovered in `data`.
        group_by: The column to compare topics across. This and the next two are inferred from the
            column names if None, and not used if "".
        date_column: The column of review dates.
        rating_column: The column of ratings.
        text_column: The column of texts; inferred by default.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/05/2024; inferred by default.
        period: "day", "week", "month", "quarter" or "year"; by default chosen from the dates.
        report_language: "zh" or "en"; by default the language of most reviews.
        count_duplicates: Whether to count each copy of a long text that has the same group, date
            and rating.
        save_topics: A file to write the topics to, which can be edited and passed as `topics`.
        overwrite: Whether to replace existing files.
        progress: Whether to show a progress bar on a terminal.
        sheet: The worksheet to read, if a workbook has several.
        encoding: The encoding of a text file; detected by default.
        input_format: "table", "jsonl" or "lines"; detected by default.

    Returns:
        The figures of the report.

    Raises:
        RhotlError: An argument is invalid, a column cannot be read, or no text got a label.
    """
    options = AnalysisOptions(
        text_column=text_column,
        sheet=sheet,
        encoding=encoding,
        input_format=input_format,
        group_by=group_by,
        date_column=date_column,
        rating_column=rating_column,
        date_order=date_order,
        period=period,
        report_language=report_language,
        count_duplicates=count_duplicates,
    )
    outputs = [output] if isinstance(output, str | os.PathLike) else list(output)
    written_paths = outputs if save_topics is None else [*outputs, save_topics]
    _check_outputs(outputs, written_paths, overwrite)
    if isinstance(topics, Mapping):
        topics = Topics.from_mapping(topics)
    topic_set = read_topics(topics) if isinstance(topics, str | os.PathLike) else topics
    classifier = model if isinstance(model, Classifier) else load_model(model)
    require_aspect_model(classifier)
    with (
        _open_data(data, options, written_paths) as (inputs, source),
        tempfile.TemporaryFile(
            "w+", encoding="utf-8", errors="surrogatepass", newline="\n"
        ) as spool,
    ):
        with open_progress_bar(None, progress) as update:
            metadata = read_metadata(inputs, source, options, lambda n: update(n, f"{n:,} rows"))
            if topic_set is None:
                update(0, "discovering topics")
                topic_set = discover_topics(classifier, metadata.discovery_texts)
        with open_progress_bar(len(metadata.is_duplicate), progress) as update:
            index = index_opinions(
                itertools.compress(enumerate(inputs.iter_texts()), ~metadata.is_duplicate),
                lambda texts: extract_review_aspects(classifier, texts, topic_set),
                PolarityScale(classifier.labels, classifier.ordered),
                spool,
                lambda row_count: update(row_count, "extracting opinions"),
            )
        report = aggregate_opinions(index, metadata, source, options.period)
        for path in outputs:
            with open_progress_bar(len(metadata.is_duplicate), progress) as update:
                opinions = make_opinion_table(
                    report, index.iter_reviews(), inputs, lambda count: update(count, "writing")
                )
                _write_output(
                    path, report, opinions, index.opinion_count, options.report_language, overwrite
                )
    if save_topics is not None:
        write_topics(topic_set, save_topics, overwrite)
    analysis = report.analysis
    logger.info(f"Analyzed {analysis.review_count:,} of {analysis.row_count:,} rows.")
    if analysis.skipped_counts:
        logger.warning(f"Rows not analyzed: {format_statuses(analysis.skipped_counts)}.")
    for path in written_paths:
        logger.info(f"Wrote {path}")
    return analysis


def _check_outputs(
    outputs: Sequence[epath.PathLike], written_paths: Sequence[epath.PathLike], overwrite: bool
) -> None:
    for path in outputs:
        if get_suffix(path) not in _OUTPUT_SUFFIXES:
            raise RhotlError(f"Cannot write {path}; end its name with .html, .xlsx or .json.")
    if len(set(map(to_path, written_paths))) < len(written_paths):
        raise RhotlError("Two outputs have the same path; give each its own.")
    for path in written_paths:
        check_output_file(path, overwrite)
        check_replaceable_workbook(path, WORKSHEET_NAMES)


@contextlib.contextmanager
def _open_data(
    data: Any, options: AnalysisOptions, written_paths: Sequence[epath.PathLike]
) -> Iterator[tuple[InputTables, str]]:
    """Yields the rows of `data`, and its name."""
    if isinstance(data, str | os.PathLike):
        data = [to_path(data)]
    if not isinstance(data, Iterable):
        raise RhotlError(f"data is {data!r}; give a path, a list of texts or a data frame.")
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        data = list(data)
        if data and all(isinstance(item, os.PathLike) for item in data):
            for path in written_paths:
                check_not_input(path, data)
            names = [pathlib.PurePath(get_display_name(path)).name for path in data]
            with open_inputs(data, options) as inputs:
                yield inputs, ", ".join(names)
            return
        data = {"text": data}
    names = list(getattr(data, "columns", data))
    columns = [[None if _is_missing(cell) else cell for cell in data[name]] for name in names]
    if len(set(map(len, columns))) != 1:
        raise RhotlError(f"data has columns of {list(map(len, columns))} rows; make them equal.")
    table = Table("data", list(map(str, names)), lambda: map(list, zip(*columns, strict=True)))
    yield InputTables([table], [find_text_column(table, options.text_column)]), table.name


def _is_missing(cell: object) -> bool:
    return not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>")


def _write_output(
    path: epath.PathLike,
    report: Report,
    opinions: Worksheet,
    opinion_count: int,
    language: str | None,
    overwrite: bool,
) -> None:
    with write_atomically(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
        if get_suffix(path) == ".xlsx":
            write_analysis_workbook(file, report.analysis, opinions, opinion_count)
        elif get_suffix(path) == ".json":
            write_analysis_json(file, report.analysis, opinions)
        else:
            from rhotl.analysis.html_report import render_report  # Imports Matplotlib.

            chunks = render_report(report, language or report.analysis.language)
            file.writelines(chunk.encode() for chunk in chunks)
