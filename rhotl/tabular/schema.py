"""Schema inference: finds the header row and the text and label columns."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence

from rhotl.errors import RhotlError
from rhotl.tabular.column_types import (
    CLAUSE_COLUMN_NAMES,
    FALLBACK_LABEL_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    OUTPUT_PREFIX,
    PREDICTED_LABEL_COLUMN,
    STANDARD_COLUMN_NAMES,
    STRUCTURED_CELL_TYPES,
    TEXT_COLUMN_NAMES,
    CellType,
    ColumnNameGroups,
    count_words,
    infer_cell_type,
    infer_column_type,
    is_label_name,
    is_metadata_name,
    is_text_name,
    normalize_column_name,
)
from rhotl.tabular.labels import get_label_key, infer_label_order
from rhotl.tabular.table import (
    PROFILE_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Row,
    Table,
    count_filled_cells,
    format_cell,
)
from rhotl.utils.console import format_values

logger = logging.getLogger("rhotl")

PROBABILITY_PREFIX = "p_"
VOTE_COUNT_COLUMN = "votes"

_MAX_INFERRED_CLASSES = 11  # A scale from 0 to 10.
_MIN_WORD_RATIO = 3  # A column chosen by contents alone has this many times the next one's words.
_TEXT_TYPES = (CellType.PROSE, CellType.SHORT_TEXT, CellType.POLARITY)
_FLAG_WORDS = {"yes", "no", "true", "false"}

_MAX_METADATA_ROWS = 3  # Rows such as "Exported, 2024-03-01" have the types of data.
# The evidence for a header from a name above a column of each type.
_CONTRAST_SCORES = {CellType.SCALAR: 2, CellType.PROSE: 1, CellType.POLARITY: 1}
_PREAMBLE = re.compile(r"# |sep=|```")
_TITLE = re.compile(
    r"^#|^sep=|^```|\b(?:reviews|comments|feedback|report|export(?:ed)?|data|source|20\d\d)\b"
    r"|评论|評論|数据|导出|汇总|表$",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class _ColumnProfile:
    """Statistics of the sampled cells of one column."""

    index: int
    name: str
    type: CellType
    values: list[str]  # The non-blank cells.

    @property
    def word_count(self) -> int:
        return sum(map(count_words, set(self.values)))

    @property
    def is_categorical(self) -> bool:
        return self.type is CellType.POLARITY or 2 * len(set(self.values)) <= len(self.values)


def find_column(
    table: Table, flag: str, requested: str | None, name_groups: ColumnNameGroups
) -> int | None:
    """Finds a column by name or number.

    Args:
        table: An open table.
        flag: The name of the flag that selects the column, for messages.
        requested: The flag's value: a name, a 1-based number, or None.
        name_groups: Groups of default names, in order of priority; used if `requested` is None.

    Returns:
        The column's index, or None if no default name matches.

    Raises:
        RhotlError: `requested` does not exist, or several columns match.
    """
    if requested in table.columns and table.columns.count(str(requested)) == 1:
        return table.columns.index(str(requested))
    for names in [{normalize_column_name(requested)}] if requested else name_groups:
        indices = [
            index
            for index, name in enumerate(table.columns)
            if normalize_column_name(name) in names
        ]
        if len(indices) > 1:
            raise _make_tie_error(table, flag, indices)
        if indices:
            return indices[0]
    if not requested:
        return None
    if requested.isdecimal() and 1 <= int(requested) <= len(table.columns):
        return int(requested) - 1
    raise make_column_error(table, flag, f"has no column {requested!r}")


def find_text_column(
    table: Table, requested: str | None, name_groups: ColumnNameGroups = TEXT_COLUMN_NAMES
) -> int:
    """Finds the text column, and logs its name. Restarts `table.iter_rows()`.

    Args:
        table: An open table.
        requested: The value of `--text_column`: a name, a 1-based number, or None.
        name_groups: Groups of standard names, in order of priority.

    Returns:
        The column's index.

    Raises:
        RhotlError: No column contains texts, or several are equally likely to.
    """
    profiles = _profile_columns(table)
    index = find_column(table, "text_column", requested, ())
    if index is None:
        index = _infer_text_column(table, profiles, name_groups) if profiles[1:] else 0
        if is_label_name(profiles[index].name) and profiles[index].type in STRUCTURED_CELL_TYPES:
            raise make_column_error(table, "text_column", "has labels, but no texts")
    name = table.columns[index]
    if profiles[index].type is CellType.NESTED:
        raise make_column_error(
            table, "text_column", f"has objects or arrays, not texts, in {name!r}"
        )
    if profiles[1:]:
        logger.info(f"{table.name}: texts are in the column {name!r}.")
    return index


def find_label_column(table: Table, requested: str | None) -> int | None:
    """Finds the label column. Restarts `table.iter_rows()`.

    Args:
        table: An open table.
        requested: The value of `--label_column`: a name, a 1-based number, or None.

    Returns:
        The column's index, or None if there is no label column.

    Raises:
        RhotlError: Several columns are equally likely to contain labels.
    """
    index = find_column(
        table, "label_column", requested, [*LABEL_COLUMN_NAMES, *FALLBACK_LABEL_COLUMN_NAMES]
    )
    if index is not None:
        return index
    named_indices, unnamed_indices = [], []
    for profile in _profile_columns(table):
        keys = {key for value in profile.values if (key := get_label_key(value)) is not None}
        if (
            not 0 < len(keys) <= _MAX_INFERRED_CLASSES
            or normalize_column_name(profile.name) in STANDARD_COLUMN_NAMES
        ):
            continue
        if is_label_name(profile.name) and profile.type is not CellType.PROSE:
            named_indices.append(profile.index)
        elif 1 < len(keys) < len(profile.values) and not keys <= _FLAG_WORDS:
            # Under an unknown name, numbers may be counts or flags; polarity words cannot.
            is_numeric = not table.has_header and profile.is_categorical and infer_label_order(keys)
            if profile.type is CellType.POLARITY or is_numeric:
                unnamed_indices.append(profile.index)
    indices = named_indices or unnamed_indices
    if len(indices) > 1:
        raise _make_tie_error(table, "label_column", indices)
    return indices[0] if indices else None


def make_missing_label_error(table: Table) -> RhotlError:
    """Returns the error for a `table` without a label column."""
    return make_column_error(table, "label_column", "has no column that clearly holds labels")


def make_column_error(table: Table, flag: str, problem: str) -> RhotlError:
    """Creates an error that lists a table's columns.

    Args:
        table: The table.
        flag: The name of the flag that selects the column.
        problem: A predicate that follows the table's name, such as "has no column 'x'".

    Returns:
        The error to raise.
    """
    return RhotlError(
        f"{table.name} {problem}. Its columns are {format_values(table.columns, 40)}. Choose one "
        f"with --{flag}=NAME, or with --{flag}=NUMBER if there is no header row."
    )


def is_prediction_name(name: str) -> bool:
    """Returns whether the column `name` is `predicted_label`, with or without a prefix."""
    return normalize_column_name(name).endswith(normalize_column_name(PREDICTED_LABEL_COLUMN))


def make_unique_column_names(new_names: Sequence[str], existing_names: Sequence[str]) -> list[str]:
    """Resolves name collisions between output and input columns.

    Args:
        new_names: The columns to add.
        existing_names: The input's columns.

    Returns:
        `new_names`, all with `OUTPUT_PREFIX` if any of them collides.
    """
    existing_keys = set(map(normalize_column_name, existing_names))
    while existing_keys.intersection(map(normalize_column_name, new_names)):
        new_names = [OUTPUT_PREFIX + name for name in new_names]
    return list(new_names)


def append_column_names(existing_names: Sequence[str], new_names: Sequence[str]) -> list[str]:
    """Appends output columns, with a prefix only for those whose name collides.

    Args:
        existing_names: The input's columns.
        new_names: The columns to add.

    Returns:
        The names of all columns.
    """
    names = list(existing_names)
    for name in new_names:
        names += make_unique_column_names([name], names)
    return names


def find_header(sample: Sequence[Row], requested_columns: Sequence[str]) -> int | None:
    """Finds the header row.

    Known names, and cells whose type differs from the column below, are evidence for a header.
    Cells of their column's type are evidence for data, and data rows are never skipped.

    Args:
        sample: The first rows of a grid, of any lengths.
        requested_columns: The values of `--text_column` and `--label_column`.

    Returns:
        The header's index in `sample`, or None.
    """
    requested_keys = {
        normalize_column_name(name) for name in requested_columns if not name.isdecimal()
    }
    max_width = max(map(count_filled_cells, sample), default=0)
    if max_width == 1:
        return _find_single_column_header(sample, requested_keys)
    types = [list(map(infer_cell_type, row)) for row in sample]
    scores = {}
    data_row_count = max_width_above = 0
    for index, row in enumerate(sample):
        width = count_filled_cells(row)
        if not width:
            data_row_count = min(data_row_count, 1)  # A blank row ends a block of metadata.
            continue
        if _is_preamble(row):
            continue
        if data_row_count > _MAX_METADATA_ROWS:
            break
        below = itertools.zip_longest(*types[index + 1 :], fillvalue=CellType.BLANK)
        column_types = list(map(infer_column_type, below))
        name_score, contrast_score, data_score = _score_row(row, types[index], column_types, sample)
        requested_count = len(requested_keys.intersection(map(normalize_column_name, row)))
        score = name_score + contrast_score
        if data_row_count:
            is_header = name_score > 2 and not data_score
        else:
            is_header = score > data_score and (width > max_width_above or score > 2)
        # Columns requested by number imply no header, unless the score is over 1.
        if requested_count or (
            is_header and (score > 1 or requested_keys or not requested_columns)
        ):
            scores[index] = requested_count, 2 * width > max_width, score - data_score, width
        elif data_score and 2 * width > max_width:
            data_row_count += 1
        max_width_above = max(max_width_above, width)
    return max(scores, key=scores.__getitem__, default=None)


def build_table(
    name: str, iter_grid: Callable[[], Iterator[Row]], requested_columns: Sequence[str]
) -> Table:
    """Separates a grid's title and header rows from its data.

    Args:
        name: The file's name, for messages.
        iter_grid: Returns an iterator over rows of equal length, from the first row.
        requested_columns: The values of `--text_column` and `--label_column`.

    Returns:
        The table, with generated column names if there is no header.
    """
    sample = list(itertools.islice(iter_grid(), SAMPLE_ROW_COUNT))
    if _is_transposed(sample):
        raise RhotlError(f"{name} has one text in each column; transpose it to one in each row.")
    header_index = find_header(sample, requested_columns)
    if header_index is None:
        start = len(list(itertools.takewhile(_is_preamble, sample)))
        if columns := _name_headerless_columns(sample[start:], requested_columns):
            logger.info(f"{name} has no header row; data starts at row {start + 1}.")
            return Table(name, columns, lambda: itertools.islice(iter_grid(), start, None), False)
        header_index = next(
            (index for index, row in enumerate(sample) if count_filled_cells(row)), 0
        )
    if titles := [
        cell for row in sample[:header_index] for cell in row if format_cell(cell).strip()
    ]:
        logger.info(f"{name}: skipped {format_values(titles, 3)} above the header.")
    columns = [format_cell(cell) for cell in sample[header_index]]
    # pandas numbers unnamed columns, and a lone title above the data names none of them.
    names = [column for column in columns if column and not column.isdecimal()]
    has_names = len(names) > 1 or (bool(names) and len(columns) < 3)
    return Table(
        name, columns, lambda: itertools.islice(iter_grid(), header_index + 1, None), has_names
    )


def _profile_columns(table: Table) -> list[_ColumnProfile]:
    rows = list(itertools.islice(table.iter_rows(), PROFILE_ROW_COUNT))
    profiles = []
    for index, name in enumerate(table.columns):
        cells = [row[index] for row in rows if format_cell(row[index]).strip()]
        if not cells and len(rows) == PROFILE_ROW_COUNT and is_text_name(name):
            # A sorted export has its blank texts first.
            later_cells = (
                row[index] for row in table.iter_rows() if format_cell(row[index]).strip()
            )
            cells = list(itertools.islice(later_cells, PROFILE_ROW_COUNT))
        types = list(map(infer_cell_type, cells))
        values = [
            format_cell(c) for c, t in zip(cells, types, strict=True) if t is not CellType.BLANK
        ]
        profiles.append(_ColumnProfile(index, name, infer_column_type(types), values))
    return profiles


def _infer_text_column(
    table: Table, profiles: Sequence[_ColumnProfile], name_groups: ColumnNameGroups
) -> int:
    groups = [
        [p for p in profiles if normalize_column_name(p.name) in names] for names in name_groups
    ]
    standard = [profile for group in groups for profile in group]
    eligible = [p for p in profiles if not (is_metadata_name(p.name) or is_label_name(p.name))]
    prose = [p for p in eligible if p.type is CellType.PROSE]
    named_prose = [p for p in prose if p in standard or is_text_name(p.name)]
    for group in groups:
        candidates = [
            profile
            for profile in group
            if profile.type in _TEXT_TYPES
            and not any(_is_annotation_of(profile, other) for other in named_prose)
        ]
        if not candidates:
            continue
        best = candidates[0]
        competitors = candidates[1:] or [
            other
            for other in prose
            if (best.type is not CellType.PROSE and _is_annotation_of(best, other))
            or (other in standard and 2 * len(best.values) <= len(other.values))
        ]
        if competitors:
            raise _make_tie_error(table, "text_column", [p.index for p in [best, *competitors]])
        return best.index
    short = [
        profile
        for profile in eligible
        if profile.type is CellType.SHORT_TEXT
        and (is_text_name(profile.name) or not (standard or profile.is_categorical))
    ]
    ranked = sorted(named_prose or prose or short, key=lambda profile: -profile.word_count)
    if ranked:
        tied = [p for p in ranked[1:] if _MIN_WORD_RATIO * p.word_count > ranked[0].word_count]
        if tied:
            raise _make_tie_error(table, "text_column", [p.index for p in [ranked[0], *tied]])
        return ranked[0].index
    for profile in standard:
        if profile.type not in STRUCTURED_CELL_TYPES:
            return profile.index
    raise make_column_error(table, "text_column", "has no column that holds texts")


def _is_annotation_of(profile: _ColumnProfile, other: _ColumnProfile) -> bool:
    """Returns whether `profile` has sparse notes or categories about the prose of `other`."""
    # Clauses are short, and often repeat.
    if normalize_column_name(profile.name) in CLAUSE_COLUMN_NAMES[0]:
        return False
    if profile.type is CellType.PROSE:
        is_constant = profile.is_categorical and len(set(profile.values)) == 1
        is_sparse = 4 * len(profile.values) <= len(other.values)
        return (is_constant or is_sparse) and not other.is_categorical
    return not other.is_categorical and (
        2 * len(profile.values) <= len(other.values) or profile.is_categorical
    )


def _make_tie_error(table: Table, flag: str, indices: Sequence[int]) -> RhotlError:
    names = " and ".join(repr(table.columns[index]) for index in indices)
    return make_column_error(table, flag, f"has both {names}")


def _score_row(
    row: Row, types: Sequence[CellType], column_types: Sequence[CellType], sample: Sequence[Row]
) -> tuple[int, int, int]:
    """Returns the evidence from known names, from contrasting types, and for a row of data."""
    filled = [text for cell in row if (text := format_cell(cell).strip())]
    if filled[1:] and filled == list(map(str, range(len(filled)))):
        return 0, 2 * (CellType.PROSE in column_types), 0  # pandas' default names.
    name_score = contrast_score = data_score = 0
    padded = itertools.chain(column_types, itertools.repeat(CellType.BLANK))
    for index, (cell, cell_type, column_type) in enumerate(zip(row, types, padded, strict=False)):
        if cell_type is CellType.BLANK:
            continue
        # The header of concatenated files recurs as a whole row; a value recurs alone.
        is_repeated = any(other != row and other[index : index + 1] == [cell] for other in sample)
        if normalize_column_name(cell) in STANDARD_COLUMN_NAMES:
            name_score += 1 if is_repeated and column_type is CellType.SHORT_TEXT else 2
            data_score += is_repeated and column_type is CellType.SHORT_TEXT
            contrast_score += _CONTRAST_SCORES.get(column_type, 0)
        elif cell_type is column_type is CellType.PROSE:
            data_score += not cell.rstrip().endswith(("?", "？"))  # A survey's question.
        elif (
            cell_type in STRUCTURED_CELL_TYPES
            and (cell_type is column_type or column_type is CellType.BLANK)
        ) or is_repeated:
            data_score += 1
        elif cell_type is not CellType.SCALAR:
            if cell_type is CellType.SHORT_TEXT:
                name_score += is_text_name(cell) or is_label_name(cell) or is_metadata_name(cell)
            contrast_score += _CONTRAST_SCORES.get(column_type, 0)
    return name_score, contrast_score, data_score


def _find_single_column_header(sample: Sequence[Row], requested_keys: set[str]) -> int | None:
    """Any line may be a text, so only a known name under recognizable titles is a header."""
    lines = ["".join(map(format_cell, row)).strip() for row in sample]
    header_index = None
    for index, line in enumerate(lines):
        is_identifier = re.fullmatch(r"[A-Za-z]+(?:[._][A-Za-z]+)*", line) and is_text_name(line)
        if normalize_column_name(line) in requested_keys:
            return index
        if normalize_column_name(line) in STANDARD_COLUMN_NAMES or is_identifier:
            header_index = index
        if line and (not _TITLE.search(line) or line.endswith(tuple(".!?。！？"))):
            break
    return header_index


def _is_transposed(sample: Sequence[Row]) -> bool:
    """Returns whether the first column holds only names, and a text name is followed by prose."""
    rows = [row for row in sample if row[2:] and count_filled_cells(row)]
    return all(
        is_text_name(row[0]) or is_label_name(row[0]) or is_metadata_name(row[0]) for row in rows
    ) and any(
        normalize_column_name(row[0]) in STANDARD_COLUMN_NAMES
        and len(row) > len(rows)
        and sum(infer_cell_type(cell) is CellType.PROSE for cell in row[1:]) > 2
        for row in rows
    )


def _is_preamble(row: Row) -> bool:
    return (
        len(row) > 1 and count_filled_cells(row) == 1 and bool(_PREAMBLE.match(format_cell(row[0])))
    )


def _name_headerless_columns(
    sample: Sequence[Row], requested_columns: Sequence[str]
) -> list[str] | None:
    """Returns generated names, or None if the first row has to serve as the header."""
    cells = [
        [cell for cell in column if format_cell(cell).strip()]
        for column in zip(*sample, strict=True)
    ]
    columns = [f"column_{index + 1}" for index in range(len(cells))]
    filled = [index for index, column in enumerate(cells) if column]
    labels = [index for index in filled if _are_labels(cells[index])]
    if not columns:
        return ["text"]
    if requested_columns:
        return columns if all(name.isdecimal() for name in requested_columns) else None
    if len(filled) <= 1 or (len(filled) == 2 and len(labels) == 1):
        for index in filled:
            columns[index] = "label" if index in labels and filled[1:] else "text"
        return columns
    is_data = any(
        infer_cell_type(column[0]) is not CellType.SHORT_TEXT or column[0] in column[1:]
        for column in filter(None, cells)
    )
    return columns if is_data else None


def _are_labels(cells: Sequence[object]) -> bool:
    """Returns whether `cells` are numbers or polarity words that repeat, unlike row numbers."""
    keys = {key for cell in cells if (key := get_label_key(cell)) is not None}
    return len(keys) <= min(5, len(cells) - 1) and bool(infer_label_order(keys))
