"""Reads CSV and TSV, and detects the delimiter of tables and word lists."""

import collections
import dataclasses
import importlib.util
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from rhotl.errors import RhotlError
from rhotl.tabular.column_types import (
    STANDARD_COLUMN_NAMES,
    STRUCTURED_CELL_TYPES,
    CellType,
    infer_cell_type,
    infer_column_type,
    is_label_name,
    is_text_name,
    normalize_column_name,
)
from rhotl.tabular.schema import build_table, find_header
from rhotl.tabular.table import SAMPLE_ROW_COUNT, Row, Table, count_filled_cells

logger = logging.getLogger("rhotl")

MAX_CELL_CHARACTERS = 1 << 24
_MIN_REGULAR_FRACTION = 0.8

_DELIMITERS = "\t,;|"
_CHINESE_COMMA = "，"  # A delimiter only under a standard header, since most texts contain one.
_FENCE = "```"
_SAMPLE_LINES = 10 * SAMPLE_ROW_COUNT


def _load_private_parser() -> Any:
    """Returns a second instance of the `csv` parser, whose field size limit is its own."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL_CHARACTERS)
    return module


csv_parser = _load_private_parser()  # Has the `reader` and `Error` of `csv`.


@dataclasses.dataclass(frozen=True)
class _Layout:
    delimiter: str
    width: int
    header_index: int = -1  # Rows above this index are titles, and may have any length.
    skip_initial_space: bool = False  # Whether a space follows each delimiter.
    typed_columns: tuple[int, ...] = ()  # Columns of numbers, dates or labels.
    text_column: int | None = None  # The only column that may contain unquoted delimiters.


def split_line(line: str, delimiter: str) -> list[str]:
    """Splits one line. Quotes that do not enclose a cell are literal characters.

    Args:
        line: The line.
        delimiter: One character.

    Returns:
        The cells.
    """
    try:
        return next(csv_parser.reader([line], delimiter=delimiter, strict=True))
    except csv_parser.Error:
        return line.rstrip("\r\n").split(delimiter)


def parse_sample(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """Parses the first lines of a file leniently.

    Args:
        lines: The lines.
        delimiter: One character.

    Returns:
        The rows, or an empty list if parsing fails.
    """
    try:
        return list(csv_parser.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv_parser.Error:
        return []


def detect_delimiter(lines: list[str], candidates: str) -> str | None:
    """Detects the delimiter of a table.

    A candidate that gives nearly all rows the same width has priority.

    Args:
        lines: The first lines of the file.
        candidates: The possible delimiters, in order of priority.

    Returns:
        The delimiter, or None if no candidate splits most lines.
    """
    fallback = None
    for delimiter in candidates:
        # A stray quote joins lines, and a multi-line cell splits a row, so try both parsers.
        for rows in parse_sample(lines, delimiter), [split_line(x, delimiter) for x in lines]:
            widths = collections.Counter(len(row) for row in rows if row)
            row_count = widths.total()
            del widths[1]
            if widths and max(widths.values()) >= _MIN_REGULAR_FRACTION * row_count:
                return delimiter
            if 2 * widths.total() > row_count:
                fallback = fallback or delimiter
    return fallback


def read_delimited(
    file: TextIO, name: str, requested_columns: Sequence[str], is_table: bool
) -> Table | None:
    """Reads a delimited file. All of it is parsed first, so that errors are raised early.

    Args:
        file: A seekable stream, opened with `newline=""`.
        name: The file's name, for messages.
        requested_columns: The values of `--text_column` and `--label_column`.
        is_table: Whether the file is known to be a table.

    Returns:
        The table, or None if `is_table` is false and the file has neither a header nor tabs.
    """
    lines = list(itertools.islice(_iter_lines(file), _SAMPLE_LINES))
    inferred_layout = _infer_layout_from_header(
        lines, requested_columns, is_table
    ) or _infer_layout_from_cells(lines, _DELIMITERS if is_table or requested_columns else "\t")
    if inferred_layout is None and not is_table:
        return None
    layout = inferred_layout or _Layout(",", 1)
    repairs: dict[str, list[int]] = collections.defaultdict(list)
    collections.deque(_iter_grid(file, name, layout, repairs), maxlen=0)
    for message, line_numbers in repairs.items():
        logger.warning(f"{name}, line {line_numbers[0]} ({len(line_numbers):,} in all): {message}.")
    return build_table(
        name,
        lambda: _iter_grid(file, name, layout, collections.defaultdict(list)),
        requested_columns,
    )


def _iter_lines(file: TextIO) -> Iterator[str]:
    """Returns the lines of `file`, without the closing fence of a Markdown code block."""
    file.seek(0)
    is_fenced = file.read(len(_FENCE)) == _FENCE
    file.seek(0)
    if is_fenced:
        return (line for index, line in enumerate(file) if not index or line.strip() != _FENCE)
    return file


def _infer_layout_from_header(
    lines: list[str], requested_columns: Sequence[str], is_table: bool
) -> _Layout | None:
    layouts = []
    requested_keys = set(map(normalize_column_name, requested_columns)) - {
        name for name in requested_columns if name.isdecimal()
    }
    for delimiter in _DELIMITERS + _CHINESE_COMMA:
        sample = parse_sample(lines, delimiter)[:SAMPLE_ROW_COUNT]
        header_index = find_header(sample, requested_columns)
        if header_index is None:
            continue
        names, data_rows = sample[header_index], [row for row in sample[header_index + 1 :] if row]
        is_first = not any(sample[:header_index])
        if any(len(row) > len(names) for row in data_rows) and not any(
            r[-1] for r in [names, *data_rows]
        ):
            # Every line ends with a delimiter, which must not count as an empty last column.
            names, data_rows = names[:-1] or names, [row[:-1] for row in data_rows]
        if len(names) == 1:
            # Not a title above other columns.
            is_named = find_header([names], requested_columns) is not None
            if is_named and (is_table or is_first):
                layouts.append(_Layout(",", 1, header_index))
            continue
        raw_names: Row = next(
            itertools.islice(csv_parser.reader(lines, delimiter=delimiter), header_index, None), []
        )
        skip_initial_space = all(cell.startswith(" ") for cell in raw_names[1:])
        layout = _add_column_types(
            _Layout(delimiter, len(names), header_index, skip_initial_space), data_rows, names
        )
        # A text such as "short, honest, review" also splits into cells with a standard name.
        known_count = sum(
            key in STANDARD_COLUMN_NAMES or key in requested_keys
            for key in map(normalize_column_name, names)
        )
        is_regular = 2 * sum(len(row) == len(names) for row in data_rows) > len(data_rows)
        if (is_first and known_count > 1) or (
            delimiter != _CHINESE_COMMA
            and (known_count or (layout.typed_columns and (is_table or not skip_initial_space)))
            and (is_regular or (is_table and is_first))
        ):
            layouts.append(layout)
    return max(layouts, key=lambda layout: layout.width, default=None)


def _infer_layout_from_cells(lines: list[str], candidates: str) -> _Layout | None:
    delimiter = detect_delimiter(lines, candidates)
    if delimiter is None:
        return None
    sample = parse_sample(lines, delimiter)[:SAMPLE_ROW_COUNT]
    rows = [row for row in sample if row[1:]]
    rows = rows or [split_line(line, delimiter) for line in lines]
    # Typed columns at both ends determine the width, even if the text contains delimiters.
    leading, trailing = _count_typed_prefix(rows), _count_typed_prefix([r[::-1] for r in rows])
    widths = collections.Counter(map(len, rows))
    width, row_count = widths.most_common(1)[0]
    split_lines = (split_line(line, delimiter) for line in lines[:SAMPLE_ROW_COUNT])
    spaced_count = sum(any(cell.startswith(" ") for cell in row[1:]) for row in split_lines)
    is_punctuation = delimiter != "\t" and 2 * spaced_count >= len(rows)
    if leading + trailing and min(widths) == leading + trailing + 1:
        width = min(widths)
    layout = _add_column_types(_Layout(delimiter, width), rows, [""] * width)
    is_regular = row_count >= _MIN_REGULAR_FRACTION * sum(map(bool, sample))
    return layout if layout.typed_columns or (is_regular and not is_punctuation) else None


def _count_typed_prefix(rows: Sequence[Row]) -> int:
    types = (infer_column_type(map(infer_cell_type, cells)) for cells in zip(*rows, strict=False))
    return len(list(itertools.takewhile(STRUCTURED_CELL_TYPES.__contains__, types)))


def _add_column_types(layout: _Layout, rows: Sequence[Row], names: Sequence[str]) -> _Layout:
    regular_rows = [row for row in rows if len(row) == layout.width]
    typed_indices, prose_indices, short_indices = [], [], []
    for index, name in enumerate(names):
        column_type = infer_column_type(infer_cell_type(row[index]) for row in regular_rows)
        if column_type is CellType.PROSE or (
            is_text_name(name) and column_type is not CellType.SCALAR
        ):
            prose_indices.append(index)
        elif column_type in STRUCTURED_CELL_TYPES or (not regular_rows and is_label_name(name)):
            typed_indices.append(index)
        else:
            short_indices.append(index)
    text_indices = prose_indices or short_indices
    has_unique_text = len(text_indices) == 1 and set(
        range(text_indices[0] + 1, layout.width)
    ) <= set(typed_indices)
    return dataclasses.replace(
        layout,
        typed_columns=tuple(typed_indices),
        text_column=text_indices[0] if has_unique_text else None,
    )


def _iter_grid(
    file: TextIO, name: str, layout: _Layout, repairs: dict[str, list[int]]
) -> Iterator[Row]:
    """Yields rows of `layout.width` cells, and adds line numbers to `repairs` by message."""
    lines, raw_lines = itertools.tee(_iter_lines(file))
    reader = csv_parser.reader(
        lines, delimiter=layout.delimiter, skipinitialspace=layout.skip_initial_space, strict=True
    )
    width, line_count, title_count = layout.width, 0, max(layout.header_index, 0)
    while True:
        error = None
        try:
            for row in reader:
                if len(row) != width or reader.line_num != line_count + 1 or title_count:
                    break
                line_count += 1
                next(raw_lines)
                yield row
            else:
                return
        except csv_parser.Error as caught:
            row, error = [], caught
        record = list(itertools.islice(raw_lines, reader.line_num - line_count))
        line_number, line_count = line_count + 1, reader.line_num
        if title_count:
            title_count -= 1
            yield _pad_row((row or record) if error else row, width)
            continue
        if error or record[1:]:
            rows = _split_record(record, layout)
            if rows and (error or _has_stray_quotes(record, rows, layout)):
                repairs["quotes that enclose no cell are read as text"].append(line_number)
                yield from rows
                continue
            if error:
                raise RhotlError(
                    f"{name}, line {line_number}, cannot be read ({error}). Check its quotes: one "
                    "inside a quoted cell is written twice."
                )
            if rows and (layout.typed_columns or re.search(r'\d"\s*$', record[-1])):
                message = "a quoted cell spans lines that resemble rows; check for a stray quote"
                repairs[message].append(line_number)
        if width == 1:
            yield [layout.delimiter.join(row)]
        elif count_filled_cells(row[width:]):
            is_unquoted = not any(layout.delimiter in cell for cell in row)
            if not (is_unquoted and (joined := _join_overflow(row, layout))):
                raise RhotlError(
                    f"{name}, line {line_number}, has {len(row)} cells, and the table has "
                    f"{width} columns. Quote each cell that contains {layout.delimiter!r}, or "
                    "pass --input_format=lines if each line is one text."
                )
            repairs[f"an unquoted {layout.delimiter!r} is read as text"].append(line_number)
            yield joined
        elif len(row) > 1 or count_filled_cells(row):
            yield _pad_row(row, width)


def _pad_row(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]


def _has_column_types(row: Row, layout: _Layout) -> bool:
    types = (infer_cell_type(row[index]) for index in layout.typed_columns)
    return all(
        cell_type in STRUCTURED_CELL_TYPES or cell_type is CellType.BLANK for cell_type in types
    )


def _join_overflow(row: Row, layout: _Layout) -> Row | None:
    """Returns `row` with its extra cells joined into the text, if the other cells then fit."""
    start = layout.text_column
    if start is None:
        return None
    row = row if row[-1] else row[:-1]  # A delimiter at the end of the line.
    end = start + len(row) - layout.width + 1
    outer_cells = [row[start], row[end - 1]] if row[end:] else [row[start]]
    if CellType.SCALAR in map(infer_cell_type, outer_cells):  # An extra column, or a decimal comma.
        return None
    text = (layout.delimiter + " " * layout.skip_initial_space).join(row[start:end])
    joined = [*row[:start], text, *row[end:]]
    return joined if _has_column_types(joined, layout) else None


def _split_record(lines: Sequence[str], layout: _Layout) -> list[Row] | None:
    """Returns a row for each of `lines`, or None unless each is a valid row on its own."""
    rows = []
    for line in filter(str.strip, lines):
        row: Row | None = split_line(line, layout.delimiter)
        assert row is not None
        if layout.width == 1:
            row = [layout.delimiter.join(row)]
        elif len(row) > layout.width and line.count('"') % 2 == 0:
            row = _join_overflow(row, layout)
        if not row or len(row) != layout.width or len(line) > MAX_CELL_CHARACTERS:
            return None
        if not _has_column_types(row, layout):
            return None
        rows.append(row)
    return rows


def _has_stray_quotes(lines: Sequence[str], rows: Sequence[Row], layout: _Layout) -> bool:
    """Whether the `lines` of a well-formed quoted cell are in fact the separate `rows`.

    One leading number a line is weak evidence, as a review may hold a numbered list.
    """
    if len(rows) < 2:
        return False
    if any(index > 0 for index in layout.typed_columns):
        return True
    if layout.delimiter == "\t":  # More quotes than one pair indicate a writer that quotes cells.
        return bool(layout.typed_columns) or "".join(lines).count('"') == 2
    if layout.typed_columns and re.search(r'\d"$', rows[-1][-1]):  # Inches, as in 7".
        return True
    ids = [int(row[0]) for row in rows if re.fullmatch(r"\d{1,18}", row[0])]
    return layout.width > 1 and bool(ids) and ids == list(range(ids[0], ids[0] + len(rows)))
