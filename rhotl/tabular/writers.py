"""Writes a table atomically as CSV, TSV, xlsx, JSON Lines or Parquet."""

import collections
import csv
import datetime
import io
import json
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import python_calamine as calamine
from etils import epath

from rhotl.errors import RhotlError
from rhotl.tabular.column_types import TEXT_COLUMN_NAMES, normalize_column_name
from rhotl.tabular.table import WORKBOOK_SIGNATURES, Row, format_cell
from rhotl.tabular.worksheet_xml import format_column_letters, iter_row_elements
from rhotl.utils.console import format_values
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.filesystem import check_output_file, get_suffix, to_path, write_atomically

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
# Text that a spreadsheet evaluates as a formula. Signed numbers and bare dashes are safe.
_FORMULA = re.compile(r"[\t\r]*(?:=|@.|[+-](?![\d.,]+(?:[eE][+-]?\d+)?%?\Z|[+-]*\Z))", re.DOTALL)

MAX_XLSX_ROWS, MAX_XLSX_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NUMBER_TYPES = (int, float)
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_WORKSHEET_PATH = re.compile(r"xl/(?:work|chart)sheets/[^/]+")
_WORKSHEET_CONTENT = re.compile(rb"<(?:\w+:)?(?:c|drawing|legacyDrawing)[\s>]")
_MAX_EMPTY_WORKSHEET_BYTES = 65_536


class Worksheet(NamedTuple):
    """One table of a workbook. With no name, it gets Excel's default."""

    name: str | None
    columns: Sequence[str]
    rows: Iterable[Row]


def check_table_output(
    path: epath.PathLike, overwrite: bool, other_suffixes: Sequence[str] = ()
) -> None:
    """Validates an output path. Call it before a long computation, to fail early.

    Args:
        path: The file to write, or "-" for standard output.
        overwrite: Whether an existing file may be replaced.
        other_suffixes: The caller's other output formats, which the error message also lists.

    Raises:
        RhotlError: The suffix is unsupported, or the file may not be replaced.
    """
    if str(path) != STANDARD_STREAM:
        check_output_file(path, overwrite)
        if get_suffix(path) not in _SUFFIXES:
            suffixes = ", ".join([*other_suffixes, *_SUFFIXES])
            raise RhotlError(f"Cannot write {path}; end its name with {suffixes}.")
        check_replaceable_workbook(path)


def check_table_limits(path: epath.PathLike, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Checks that a table fits the output format. Call it before a long computation.

    Args:
        path: The file to write. Only xlsx has limits.
        columns: The column names.
        rows: The rows, which are consumed if `path` is xlsx.

    Raises:
        RhotlError: The table exceeds a limit of Excel.
    """
    if get_suffix(path) == ".xlsx":
        collections.deque(_iter_checked_rows(columns, rows), maxlen=0)


def write_table(
    path: epath.PathLike, columns: Sequence[str], rows: Iterable[Row], overwrite: bool = False
) -> None:
    """Writes a table atomically.

    Args:
        path: The file, whose suffix selects the format; "-" is CSV on standard output.
        columns: The column names.
        rows: The rows, each as long as `columns`. None is an empty cell.
        overwrite: Whether an existing file may be replaced.
    """
    check_table_output(path, overwrite)
    if str(path) == STANDARD_STREAM:
        sys.stdout.flush()
        _write_text(sys.stdout.buffer, "utf-8", ".csv", columns, rows)
        return
    suffix = get_suffix(path)
    with write_atomically(path, overwrite) as temporary_path, temporary_path.open("wb") as file:
        if suffix == ".xlsx":
            write_workbook(file, [Worksheet(None, columns, rows)])
        elif suffix == ".parquet":
            from rhotl.tabular.parquet import write_parquet

            write_parquet(file, _make_unique_keys(columns), rows)
        else:
            # Without a byte-order mark, Excel reads UTF-8 in the local code page.
            _write_text(file, "utf-8" if suffix == ".jsonl" else "utf-8-sig", suffix, columns, rows)


def make_json_row_encoder(columns: Sequence[str]) -> Callable[[Row], str]:
    """Returns a function that serializes a row as a JSON object, with `columns` as its keys."""
    keys = _make_unique_keys(columns)
    encode = json.JSONEncoder(ensure_ascii=False, default=format_cell).encode
    return lambda row: encode(dict(zip(keys, row, strict=True)))


def exceeds_cell_limit(cell: object) -> bool:
    """Returns whether `cell` is too long for Excel, which counts UTF-16 code units."""
    text = format_cell(cell)
    return (
        2 * len(text) > MAX_CELL_CHARACTERS
        and len(text.encode("utf-16-le", "backslashreplace")) > 2 * MAX_CELL_CHARACTERS
    )


def check_replaceable_workbook(path: epath.PathLike, written_names: Collection[str] = ()) -> None:
    """Checks that replacing a workbook deletes no other worksheet.

    No Python library rewrites a workbook without losing charts, formulas or saved values.

    Args:
        path: The file to write.
        written_names: The names of the worksheets that will be written.

    Raises:
        RhotlError: `path` has several non-empty worksheets, and not all are in `written_names`.
    """
    if not to_path(path).exists():
        return
    with to_path(path).open("rb") as file:
        if file.read(4) not in WORKBOOK_SIGNATURES:
            return
        file.seek(0)
        try:
            with calamine.CalamineWorkbook.from_filelike(file) as workbook:
                worksheet_names = workbook.sheet_names
        except calamine.CalamineError:
            return
        filled_count = len(worksheet_names) - _count_empty_worksheets(file)
    if filled_count > 1 and not set(worksheet_names) <= set(written_names):
        raise RhotlError(
            f"{path} has several worksheets ({format_values(worksheet_names)}), and --overwrite "
            "would replace them all. Choose another --output."
        )


def write_workbook(file: IO[bytes], worksheets: Iterable[Worksheet]) -> None:
    """Writes an xlsx workbook row by row, in constant memory. No cell becomes a formula.

    Args:
        file: A binary stream.
        worksheets: The tables to write.
    """
    worksheets = list(worksheets)
    template, header_style, time_styles = _create_template(worksheets)
    worksheet_by_path = {
        f"xl/worksheets/sheet{index + 1}.xml": worksheet
        for index, worksheet in enumerate(worksheets)
    }
    with (
        zipfile.ZipFile(template) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for path in source.namelist():
            if path in worksheet_by_path:
                _, columns, rows = worksheet_by_path[path]
                elements = iter_row_elements(
                    list(columns), _iter_checked_rows(columns, rows), header_style, time_styles
                )
                _write_worksheet(archive, path, source.read(path), elements, len(columns))
            else:
                with archive.open(path, "w") as target:
                    target.write(source.read(path))


def _make_unique_keys(columns: Sequence[str]) -> list[str]:
    """Appends underscores to repeated names, which JSON objects and Parquet schemas forbid."""
    names: dict[str, None] = {}
    for name in columns:
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _write_text(
    file: IO[bytes], encoding: str, suffix: str, columns: Sequence[str], rows: Iterable[Row]
) -> None:
    # Lone surrogates are valid in JSON input, but not in UTF-8.
    text = io.TextIOWrapper(file, encoding, errors="backslashreplace", newline="")
    try:
        if suffix == ".jsonl":
            encode_row = make_json_row_encoder(columns)
            text.writelines(encode_row(row) + "\n" for row in rows)
        else:
            writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerow(_escape_formulas(list(columns)))
            writer.writerows(map(_escape_formulas, rows))
    finally:
        text.detach()


def _escape_formulas(row: Row) -> Row:
    """Prefixes formulas with an apostrophe, since CSV has no cell types."""
    return [
        cell if type(cell) in _NUMBER_TYPES else _escape_formula(format_cell(cell)) for cell in row
    ]


def _escape_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def _count_empty_worksheets(file: IO[bytes]) -> int:
    """Reads only small worksheets: loading one can take gigabytes."""
    if not zipfile.is_zipfile(file):
        return 0
    with zipfile.ZipFile(file) as archive:
        return sum(
            not _WORKSHEET_CONTENT.search(archive.read(entry))
            for entry in archive.infolist()
            if _WORKSHEET_PATH.fullmatch(entry.filename)
            and entry.file_size <= _MAX_EMPTY_WORKSHEET_BYTES
        )


def _iter_checked_rows(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yields `rows`, and raises at the first that exceeds a limit of Excel."""

    def make_error(problem: str) -> RhotlError:
        return RhotlError(f"{problem}, which is Excel's limit; write .csv or .jsonl instead.")

    if len(columns) > MAX_XLSX_COLUMNS:
        raise make_error(f"The output has more than {MAX_XLSX_COLUMNS:,} columns")
    for row_number, row in enumerate(rows, 2):
        if row_number > MAX_XLSX_ROWS:
            raise make_error(f"The output has more than {MAX_XLSX_ROWS:,} rows")
        if any(exceeds_cell_limit(cell) for cell in row if type(cell) not in _NUMBER_TYPES):
            raise make_error(
                f"A cell in row {row_number} has more than {MAX_CELL_CHARACTERS:,} characters"
            )
        yield row


def _create_template(worksheets: Sequence[Worksheet]) -> tuple[io.BytesIO, int, dict[type, int]]:
    """Returns a workbook without data, and its style indices for headers and for time types."""
    import xlsxwriter

    template = io.BytesIO()
    with xlsxwriter.Workbook(template, {"in_memory": True}) as workbook:
        formats = [workbook.add_format({"bold": True})]
        formats += [workbook.add_format({"num_format": code}) for code in _TIME_FORMATS.values()]
        for name, columns, _ in worksheets:
            worksheet = workbook.add_worksheet(name)
            worksheet.freeze_panes(1, 0)
            for index, key in enumerate(map(normalize_column_name, columns)):
                is_text_column = any(key in names for names in TEXT_COLUMN_NAMES)
                worksheet.set_column(index, index, 60 if is_text_column else 19)
            for index, cell_format in enumerate(formats):  # Only a used format gets an index.
                worksheet.write_blank(0, index, None, cell_format)
    header_style, *time_styles = (cell_format.xf_index for cell_format in formats)
    return template, header_style, dict(zip(_TIME_FORMATS, time_styles, strict=True))


def _write_worksheet(
    archive: zipfile.ZipFile, path: str, template: bytes, elements: Iterable[str], column_count: int
) -> None:
    """Writes the worksheet XML `template`, with the row `elements` as its data."""
    with tempfile.TemporaryFile() as data:  # The row count precedes the rows.
        row_count = 0
        for element in elements:
            data.write(element.encode())
            row_count += 1
        head, tail = re.split(rb"(?<=<sheetData>).*(?=</sheetData>)", template)
        dimension = f'<dimension ref="A1:{format_column_letters(column_count or 1)}{row_count}"/>'
        needs_zip64 = data.tell() + 2 * len(template) > zipfile.ZIP64_LIMIT
        data.seek(0)
        with archive.open(path, "w", force_zip64=needs_zip64) as target:
            target.write(re.sub(rb"<dimension [^>]*>", dimension.encode(), head))
            shutil.copyfileobj(data, target)
            target.write(tail)
