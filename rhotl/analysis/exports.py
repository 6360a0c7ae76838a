"""Writes an analysis, and one record for each opinion, as an xlsx workbook or as JSON."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from rhotl.analysis.aggregation import Report
from rhotl.analysis.opinions import Review
from rhotl.analysis.results import Analysis, Difference, Segment, TopicSummary
from rhotl.tabular.readers import InputTables
from rhotl.tabular.schema import append_column_names
from rhotl.tabular.table import Row, format_cell
from rhotl.tabular.writers import (
    MAX_CELL_CHARACTERS,
    MAX_XLSX_ROWS,
    Worksheet,
    exceeds_cell_limit,
    make_json_row_encoder,
    write_workbook,
)

logger = logging.getLogger("rhotl")

WORKSHEET_NAMES = ("topics", "opinions", "differences", "groups", "periods", "overview")
_OPINION_COLUMNS = (
    "row_number",
    "period",
    "review_polarity",
    "topic",
    "polarity",
    "score",
    "term",
    "clause",
    "review_count",
)
_SEGMENT_COLUMNS = (
    "segment_size",
    "segment_mean_rating",
    "topic",
    "polarity",
    "review_count",
    "fraction",
)
_OVERALL_TOPIC = "(overall)"


def make_opinion_table(
    report: Report,
    reviews: Iterable[Review],
    inputs: InputTables,
    on_progress: Callable[[int], None],
) -> Worksheet:
    """Joins each opinion to its input row, lazily.

    `review_count` is 1 for a review's first opinion with a topic and polarity, and 0 for its
    repeats, so that its sum in a pivot table is the number of reviews.

    Args:
        report: Gives each row's period.
        reviews: The reviews, in input order.
        inputs: The open input.
        on_progress: Called with the number of rows read.

    Returns:
        A table with one row for each opinion.
    """

    def iter_rows() -> Iterator[Row]:
        indexed_rows = enumerate(row for _, row in inputs.iter_rows())
        for review in reviews:
            cells = next(row for row_index, row in indexed_rows if row_index == review.row_index)
            on_progress(review.row_index)
            period = report.periods.get_name(review.row_index)
            cells = [
                *map(_replace_non_finite, cells),
                review.row_index + 1,
                period,
                review.polarity,
            ]
            counted = set()
            for opinion in review.opinions:
                key = opinion.topic, opinion.polarity
                term, clause = opinion.get_term(review.text), opinion.get_clause(review.text)
                yield [*cells, *key, opinion.score, term, clause, int(key not in counted)]
                counted.add(key)

    columns = append_column_names(inputs.get_columns(), _OPINION_COLUMNS)
    return Worksheet("opinions", columns, iter_rows())


def write_analysis_json(file: IO[bytes], analysis: Analysis, opinions: Worksheet) -> None:
    """Writes the fields of `analysis`, then `opinions` as a list of objects, one on each line."""
    encode_row = make_json_row_encoder(opinions.columns)

    def write_text(text: str) -> None:
        file.write(text.encode(errors="backslashreplace"))  # A lone surrogate becomes its escape.

    summary = json.dumps(dataclasses.asdict(analysis), ensure_ascii=False, indent=1)
    write_text(summary.removesuffix("\n}") + ',\n "opinions": [')
    for index, row in enumerate(opinions.rows):
        write_text(f"{',' if index else ''}\n  {encode_row(row)}")
    write_text("\n ]\n}\n")


def write_analysis_workbook(
    file: IO[bytes], analysis: Analysis, opinions: Worksheet, opinion_count: int
) -> None:
    """Writes the worksheets of `WORKSHEET_NAMES`; optional ones only if they have rows.

    Args:
        file: A binary stream.
        analysis: The aggregated results.
        opinions: The result of `make_opinion_table`.
        opinion_count: Its number of rows.
    """
    topics = analysis.complaints + analysis.praise
    worksheets = [
        *_split_worksheet(_tabulate_records("topics", TopicSummary, topics), len(topics)),
        *_split_worksheet(opinions, opinion_count),
    ]
    if differences := analysis.differences:
        worksheet = _tabulate_records("differences", Difference, differences)
        worksheets += _split_worksheet(worksheet, len(differences))
    for name, segments in (("group", analysis.groups), ("period", analysis.periods)):
        if segments:
            columns = [name, *_SEGMENT_COLUMNS]
            worksheet = Worksheet(f"{name}s", columns, _iter_segment_rows(segments))
            worksheets += _split_worksheet(worksheet, sum(1 for _ in _iter_segment_rows(segments)))
    worksheets.append(Worksheet("overview", ["name", "value"], _iter_overview_rows(analysis)))
    write_workbook(file, worksheets)


def _split_worksheet(worksheet: Worksheet, row_count: int) -> Iterator[Worksheet]:
    """Continues past Excel's row limit in "name 2" and so on. Write the results in order."""
    rows, capacity = _truncate_cells(worksheet), MAX_XLSX_ROWS - 1
    for index in range(max(1, math.ceil(row_count / capacity))):
        name = f"{worksheet.name} {index + 1}" if index else worksheet.name
        yield Worksheet(name, worksheet.columns, itertools.islice(rows, capacity))


def _truncate_cells(worksheet: Worksheet) -> Iterator[Row]:
    """Truncates text to Excel's cell limit, which counts UTF-16 code units."""
    truncated_count = 0
    for row in worksheet.rows:
        for index, cell in enumerate(row):
            if isinstance(cell, str | list | dict) and exceeds_cell_limit(cell):
                encoded = format_cell(cell).encode("utf-16-le", "backslashreplace")
                kept = encoded[: 2 * MAX_CELL_CHARACTERS - 2]
                row[index] = kept.decode("utf-16-le", "ignore") + "…"
                truncated_count += 1
        yield row
    if truncated_count:
        logger.warning(
            f"Cells of the worksheet {worksheet.name!r} were truncated to Excel's limit of "
            f"{MAX_CELL_CHARACTERS:,} characters ({truncated_count:,} found); .json has no limit."
        )


def _replace_non_finite(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _tabulate_records(name: str, record_type: type, records: Sequence[Any]) -> Worksheet:
    def get_cell(record: Any, column: str) -> Any:
        value = getattr(record, column)
        if column == "topic":
            return value or _OVERALL_TOPIC
        return " | ".join(value) if isinstance(value, list) else value

    columns = [field.name for field in dataclasses.fields(record_type)]
    return Worksheet(name, columns, ([get_cell(r, column) for column in columns] for r in records))


def _iter_segment_rows(segments: Iterable[Segment]) -> Iterator[Row]:
    for segment in segments:
        size = segment.review_count
        for polarity, overall_count, counts in (
            ("negative", segment.negative_count, segment.complaints),
            ("positive", segment.positive_count, segment.praise),
        ):
            for topic, count in [(_OVERALL_TOPIC, overall_count), *counts.items()]:
                yield [
                    segment.name,
                    size,
                    segment.mean_rating,
                    topic,
                    polarity,
                    count,
                    count / size,
                ]


def _iter_overview_rows(analysis: Analysis) -> Iterator[Row]:
    for name, value in vars(analysis).items():
        if isinstance(value, dict):
            yield from ([f"{name}.{key}", count] for key, count in value.items())
        elif not isinstance(value, list):
            yield [name, value]
