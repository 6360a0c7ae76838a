"""Opens a table of any supported format, detected from its content and file name."""

import contextlib
import dataclasses
import itertools
import logging
import pathlib
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from etils import epath

from rhotl.errors import RhotlError
from rhotl.tabular.delimited import read_delimited
from rhotl.tabular.json_records import add_nested_columns, is_json, read_json
from rhotl.tabular.labels import find_polarity_word
from rhotl.tabular.schema import append_column_names, find_text_column
from rhotl.tabular.table import (
    PROFILE_ROW_COUNT,
    WORKBOOK_SIGNATURES,
    LabelColumnOptions,
    ReadOptions,
    Row,
    Table,
    format_cell,
)
from rhotl.utils.decoding import decode_stream, get_display_name, open_bytes, open_decompressed
from rhotl.utils.filesystem import get_suffix
from rhotl.utils.iteration import enumerate_occurrences

logger = logging.getLogger("rhotl")
_PARQUET_SIGNATURE = b"PAR1"
_UNSUPPORTED_SIGNATURE = re.compile(  # bzip2, xz, Zstandard, 7z, RAR and Arrow.
    rb"BZh\d1A|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|ARROW1"
)
_MARKUP_PREFIXES = ("<html", "<!doctype", "<?xml", "<table", "<meta")
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".xls", ".xlsx"], "table"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}

SOURCE_COLUMN = "source_file"

_FASTTEXT_PREFIX = "__label__"
_LABEL = r"(?P<label>[+-]?\d(?:\.\d)?|10|pos(?:itive)?|neg(?:ative)?|neu(?:tral)?|[好中差][评評])"
_SEPARATOR = r"(?:[,，;|:] ?|\s)"
_FASTTEXT_PATTERNS = [
    re.compile(r"\s*__label__(?P<label>[^\s,]+)(?:\s*,)?\s*(?P<text>.*)"),
    re.compile(r"(?P<text>.*?)[\s,]__label__(?P<label>\S+)\s*"),
]
_LABEL_FIRST = re.compile(rf"(?i){_LABEL}(?:{_SEPARATOR}(?! *(?:stars?\b|out of))|$)(?P<text>.*)")
_LABEL_LAST = re.compile(rf"(?i)(?P<text>.*){_SEPARATOR}{_LABEL}\s*")
_MIN_MATCH_FRACTION = 0.9

NumberedTexts = Iterable[tuple[int, str]]  # Texts, each with its 1-based row number.


@dataclasses.dataclass(frozen=True)
class InputTables:
    """Tables that are read one after another, each with the index of its own text column."""

    tables: Sequence[Table]
    text_indices: Sequence[int]

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> "InputTables":
        """Returns a table with the one column "text"."""
        return cls([Table("The texts", ["text"], lambda: ([text] for text in texts))], [0])

    def get_columns(self) -> list[str]:
        """Returns the union of the tables' columns, then `SOURCE_COLUMN` if there are several."""
        columns = [name for name, _ in self._get_column_keys()]
        return append_column_names(columns, [SOURCE_COLUMN]) if self.tables[1:] else columns

    def iter_rows(self) -> Iterator[tuple[str, Row]]:
        """Yields each row's text, and its cells in the order of `get_columns`."""
        column_keys = self._get_column_keys()
        for table, text_index in zip(self.tables, self.text_indices, strict=True):
            index_by_key = {
                key: index for index, key in enumerate(enumerate_occurrences(table.columns))
            }
            indices = [index_by_key.get(key) for key in column_keys]
            source = [table.name] if self.tables[1:] else []
            for row in table.iter_rows():
                cells = [None if index is None else row[index] for index in indices]
                yield format_cell(row[text_index]), cells + source

    def iter_texts(self) -> Iterator[str]:
        return (text for text, _ in self.iter_rows())

    def iter_numbered_rows(self, sample_size: int | None) -> Iterator[tuple[int, str, Row]]:
        """Numbers the rows, and optionally samples them.

        Args:
            sample_size: The size of a seeded random sample, or None for all rows.

        Yields:
            Each row's 1-based number, text and cells.
        """
        numbers = range(1, 1 + sum(1 for _ in self.iter_rows())) if sample_size else ()
        sampled = set(random.Random(0).sample(numbers, min(sample_size or 0, len(numbers))))
        for number, (text, row) in enumerate(self.iter_rows(), 1):
            if not sample_size or number in sampled:
                yield number, text, row

    def _get_column_keys(self) -> list[tuple[str, int]]:
        keys = (key for table in self.tables for key in enumerate_occurrences(table.columns))
        return list(dict.fromkeys(keys))


@contextlib.contextmanager
def open_table(path: epath.PathLike, options: ReadOptions | None = None) -> Iterator[Table]:
    """Opens a CSV, TSV, JSON, Parquet, workbook or plain text file, optionally gzipped.

    Args:
        path: A local or `gs://` path, or "-" for standard input.
        options: Overrides of the detected format, encoding, worksheet and columns.

    Yields:
        The table, which is readable inside the `with` block.

    Raises:
        RhotlError: The file is missing, empty, corrupt or ambiguous.
    """
    options, name = options or ReadOptions(), get_display_name(path)
    with open_bytes(path) as raw, open_decompressed(raw, name) as file:
        signature = file.read(6)
        file.seek(0)
        if not signature:
            raise RhotlError(f"{name} is empty; give a file with texts in it.")
        if _UNSUPPORTED_SIGNATURE.match(signature):
            raise RhotlError(
                f"{name} is an archive or an Arrow file; extract it, or save it as CSV or Parquet."
            )
        if signature.startswith(WORKBOOK_SIGNATURES):
            from rhotl.tabular.workbooks import read_workbook

            yield read_workbook(file, name, options.sheet, options.named_columns)
        elif signature.startswith(_PARQUET_SIGNATURE):
            from rhotl.tabular.parquet import read_parquet

            yield add_nested_columns(read_parquet(file, name), options.named_columns)
        else:
            with decode_stream(file, name, options.encoding, newline="") as text:
                yield _read_text_table(text, name, options)


def read_texts(path: epath.PathLike, options: ReadOptions | None = None) -> list[str]:
    """Reads the text column of a file.

    Args:
        path: As for `open_table`.
        options: As for `open_table`.

    Returns:
        The text of every row, including blank ones.
    """
    with open_table(path, options) as table:
        index = find_text_column(table, options.text_column if options else None)
        return [format_cell(row[index]) for row in table.iter_rows()]


@contextlib.contextmanager
def open_inputs(paths: Sequence[epath.PathLike], options: ReadOptions) -> Iterator[InputTables]:
    """Opens several files at once, so that errors are raised before inference.

    Args:
        paths: As for `open_table`.
        options: The options for every file.

    Yields:
        The tables and their text columns.
    """
    with contextlib.ExitStack() as stack:
        tables = [stack.enter_context(open_table(path, options)) for path in paths]
        yield InputTables(
            tables, [find_text_column(table, options.text_column) for table in tables]
        )


def read_numbered_texts(
    paths: Sequence[epath.PathLike], options: ReadOptions, sample_size: int | None = None
) -> Iterator[tuple[int, str]]:
    """Streams the texts of several files.

    Args:
        paths: As for `open_table`.
        options: The options for every file.
        sample_size: The size of a seeded random sample, or None for all rows.

    Yields:
        Each row's 1-based number and text.
    """
    with open_inputs(paths, options) as inputs:
        yield from ((number, text) for number, text, _ in inputs.iter_numbered_rows(sample_size))


def _read_text_table(file: TextIO, name: str, options: ReadOptions) -> Table:
    suffix = get_suffix(name.lower().removesuffix(".gz"))
    input_format = options.input_format or _FORMAT_BY_SUFFIX.get(suffix)
    requested_columns = options.named_columns
    if input_format == "lines":
        return _read_lines(file, name)
    if input_format == "table" and file.read(200).lstrip().lower().startswith(_MARKUP_PREFIXES):
        raise RhotlError(f"{name} is HTML or XML; open it in a spreadsheet and save it as xlsx.")
    if input_format == "jsonl" or (not options.input_format and is_json(file)):
        return add_nested_columns(read_json(file, name, requested_columns), requested_columns)
    return (
        _read_fasttext(file, name)
        or read_delimited(file, name, requested_columns, is_table=input_format == "table")
        or _read_plain_text(file, name, needs_labels=isinstance(options, LabelColumnOptions))
    )


def _read_lines(file: TextIO, name: str) -> Table:
    """Returns a table whose texts are the lines of `file`, unchanged."""

    def iter_rows() -> Iterator[Row]:
        file.seek(0)
        return ([line.rstrip("\r\n")] for line in file)

    return Table(name, ["text"], iter_rows)


def _read_fasttext(file: TextIO, name: str) -> Table | None:
    """Returns the texts and labels of a file in fastText's format, or None for another file."""
    lines = _sample_lines(file)
    if lines and _FASTTEXT_PREFIX in lines[0]:
        for pattern in _FASTTEXT_PATTERNS:
            if _match_labels(lines, pattern):
                return _read_labelled_lines(file, name, pattern)
    return None


def _read_plain_text(file: TextIO, name: str, needs_labels: bool) -> Table:
    """Returns one text a line, and its label if the lines begin or end with one.

    Reviews also begin with numbers ("2 days late"), so unless `needs_labels` only up to three
    labels that include 0 are split off. A file that is named after a class needs no labels.
    """
    needs_labels = needs_labels and not find_polarity_word(pathlib.PurePath(name).name)
    lines = _sample_lines(file)
    for pattern in [_LABEL_FIRST, _LABEL_LAST] if needs_labels else [_LABEL_FIRST]:
        labels = _match_labels(lines, pattern)
        if 1 < len(labels) <= len(lines) / 2 and (
            needs_labels or ("0" in labels and len(labels) <= 3)
        ):
            return _read_labelled_lines(file, name, pattern)
    logger.info(f"Reading {name} as one text a line.")
    return _read_lines(file, name)


def _sample_lines(file: TextIO) -> list[str]:
    file.seek(0)
    return [
        line.rstrip("\r\n") for line in itertools.islice(file, PROFILE_ROW_COUNT) if line.strip()
    ]


def _match_labels(lines: list[str], pattern: re.Pattern[str]) -> set[str]:
    """Returns the distinct labels if nearly all `lines` match `pattern`, else an empty set."""
    labels = [match["label"] for line in lines if (match := pattern.fullmatch(line))]
    return set(labels) if len(labels) >= _MIN_MATCH_FRACTION * len(lines) else set()


def _read_labelled_lines(file: TextIO, name: str, pattern: re.Pattern[str]) -> Table:
    def iter_rows() -> Iterator[Row]:
        for number, (line,) in enumerate(_read_lines(file, name).iter_rows(), 1):
            match = pattern.fullmatch(line)
            if match and _FASTTEXT_PREFIX in match["text"]:
                raise RhotlError(f"{name}, line {number}, has several labels; keep one a line.")
            yield [match["text"], match["label"]] if match else [line, ""]

    logger.info(f"Reading {name} as one label and one text a line.")
    return Table(name, ["text", "label"], iter_rows)
