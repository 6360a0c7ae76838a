"""The first pass over the input: groups, dates, ratings, duplicates and a sample of the texts.

It runs before the model does, so that a bad column is reported at once.
"""

import array
import dataclasses
import itertools
import logging
import re
import zlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from rhotl.analysis.dates import NumericDate, infer_date_order, parse_date
from rhotl.analysis.options import AnalysisOptions
from rhotl.config import MAX_CHARACTERS
from rhotl.errors import RhotlError
from rhotl.tabular.column_types import count_words, is_rating_name, normalize_column_name
from rhotl.tabular.labels import get_label_key
from rhotl.tabular.readers import SOURCE_COLUMN, InputTables
from rhotl.tabular.schema import find_column
from rhotl.tabular.table import PROFILE_ROW_COUNT, Row, Table, format_cell
from rhotl.utils.console import format_values

logger = logging.getLogger("rhotl")

_Decoded = TypeVar("_Decoded")

MAX_DISTINCT_VALUES = 100_000
MAX_DISCOVERY_TEXTS = 20_000
MAX_DISCOVERY_CHARACTERS = 1_500_000
MIN_DUPLICATE_WORDS = 10  # Different customers do write the same short text.

_MAX_UNREADABLE_FRACTION = 0.2
_MAX_INFERRED_RATING = 10
_MIN_INFERRED_GROUP_SIZE = 5
_PROGRESS_INTERVAL = 10_000
_BLANK, _UNREADABLE = -1, -2

# Patterns for normalized column names, in order of priority.
_DATE, _TIME = "(?:date|日期)", "(?:time|datetime|timestamp|时间|時間)"
_REVIEW_PREFIX = (
    r"(?:(?:review|comment|post|publish|creat)[a-z]*\.?|评论|評論|评价|評價|点评|发布|发表)"
)
_GROUP_NAMES = [
    f"(?:{names})(?:name|名称|名稱|名)?"
    for names in (
        "shop|store|branch|seller|hotel|restaurant|店铺|店鋪|门店|門店|分店|商家|酒店",
        "product|商品|产品|產品",
        "brand|category|品牌|品类|类别|類別",
        "(?:shop|store|product)id|asin|sku",
        SOURCE_COLUMN.replace("_", ""),
    )
]
_DATE_NAMES = [
    f"{_REVIEW_PREFIX}{_DATE}|date(?:posted|published|ofreview)",
    f"{_REVIEW_PREFIX}{_TIME}|(?:created|posted|published|reviewed)(?:at|on)?",
    _DATE,
    f"{_TIME}|at|month|月份",
    f".*(?<!up){_DATE}|.*(?:timestamp|时间|時間)",
]
_RATING_NAMES = ["(?:overall|review|star)?(?:rating|stars?|score)|overall|评分|評分|星级|星級"]


@dataclasses.dataclass(frozen=True)
class Metadata:
    """Each array has one element per input row. A column that is not used has the name None."""

    is_duplicate: np.ndarray
    group_ids: np.ndarray  # Indices into `group_names`, or -1.
    group_names: list[str]
    dates: np.ndarray  # datetime64[D], or NaT.
    ratings: np.ndarray  # Or NaN.
    group_column: str | None
    date_column: str | None
    rating_column: str | None
    discovery_texts: list[str]


class _EncodedColumn:
    """Dictionary-encodes the parsed cells of one column, in four bytes a row."""

    def __init__(
        self, table: Table, index: int | None, is_inferred: bool, parse: Callable[[Any], Hashable]
    ) -> None:
        self.name = None if index is None else table.columns[index]
        self.is_inferred = is_inferred
        self.ids = array.array("i")
        self.id_by_value: dict[Any, int] = {}
        self.spellings: list[str] = []  # The first cell of each value.
        self._table_name, self._index, self._parse = table.name, index, parse
        self._unreadable_example = ""
        self._has_failed = False

    def add_row(self, row: Row) -> str:
        """Encodes this column's cell of `row`, and returns the cell's text."""
        if self._index is None or self._has_failed:
            return ""
        cell = row[self._index]
        text = " ".join(format_cell(cell).split()) if cell == cell else ""  # NaN is blank.
        if not text.strip("-–—"):
            self.ids.append(_BLANK)
        elif (value := self._parse(cell)) is not None:
            self.ids.append(self.id_by_value.setdefault(value, len(self.spellings)))
            if len(self.id_by_value) > len(self.spellings):
                self.spellings.append(text)
                self._has_failed = len(self.spellings) > MAX_DISTINCT_VALUES
        elif get_label_key(text) is None:  # A spelling of "missing", such as N/A.
            self.ids.append(_BLANK)
        else:
            self.ids.append(_UNREADABLE)
            self._unreadable_example = self._unreadable_example or text
            self._has_failed = not self.spellings and len(self.ids) > 10 * PROFILE_ROW_COUNT
        return text

    def decode(
        self, flag: str, convert: Callable[[list[Any]], _Decoded]
    ) -> tuple[_Decoded, np.ndarray] | None:
        """Returns `convert(distinct values)` and each row's index among those values, or -1.

        A problem raises if the user named the column. If it was inferred, it is dropped with a
        warning, and the result is None.
        """
        if self.name is None:
            return None
        subject, ids = f"The column {self.name!r} of {self._table_name}", np.array(self.ids)
        try:
            if len(self.spellings) > MAX_DISTINCT_VALUES:
                raise RhotlError(f"has more than {MAX_DISTINCT_VALUES:,} different values.")
            if unreadable_count := int(np.sum(ids == _UNREADABLE)):
                problem = (
                    f"has cells that are not valid for --{flag} ({unreadable_count:,} found), "
                    f"such as {format_values([self._unreadable_example])}."
                )
                if unreadable_count > _MAX_UNREADABLE_FRACTION * np.sum(ids != _BLANK):
                    raise RhotlError(f"{problem} Correct them, or choose another column.")
                logger.warning(f"{subject} {problem} They count as blank.")
            if not self.spellings:
                raise RhotlError(f"is blank; choose another with --{flag}.")
            decoded = convert(list(self.id_by_value))
        except RhotlError as error:
            if not self.is_inferred:
                raise RhotlError(f"{subject} {error}") from None
            logger.warning(f"{subject} is not used as --{flag}, since it {error}")
            self.name = None
            return None
        if self.is_inferred:
            logger.info(f"Using --{flag}={self.name}")
        return decoded, ids.clip(-1)


class _TextSampler:
    """Keeps the distinct texts with the lowest checksums: a uniform sample, in any row order."""

    def __init__(self) -> None:
        self._checksums: dict[str, int] = {}
        self._max_checksum = 2**32
        self._character_count = 0

    def add_text(self, text: str) -> None:
        checksum = zlib.crc32(text.encode(errors="surrogatepass"))
        if checksum < self._max_checksum and text not in self._checksums:
            self._checksums[text] = checksum
            self._character_count += len(text)
            if self._character_count > 2 * MAX_DISCOVERY_CHARACTERS:
                self.select_texts()

    def select_texts(self) -> list[str]:
        texts = sorted(self._checksums, key=self._checksums.__getitem__)
        totals = np.cumsum([len(text) for text in texts[:MAX_DISCOVERY_TEXTS]])
        kept_count = int(np.sum(totals <= MAX_DISCOVERY_CHARACTERS))
        if kept_count < len(texts):
            self._max_checksum = self._checksums[texts[kept_count]]
            self._checksums = {text: self._checksums[text] for text in texts[:kept_count]}
            self._character_count = sum(map(len, self._checksums))
        return texts[:kept_count]


def read_metadata(
    inputs: InputTables, source: str, options: AnalysisOptions, on_progress: Callable[[int], None]
) -> Metadata:
    """Reads every row of `inputs` once.

    Args:
        inputs: The open input.
        source: Its name, for messages.
        options: The columns to use, and how to read them.
        on_progress: Called periodically with the number of rows read.

    Returns:
        Each row's group, date, rating and duplicate flag, and the texts for topic discovery.

    Raises:
        RhotlError: A column that `options` names is missing, or its cells cannot be read.
    """
    table = Table(source, inputs.get_columns(), lambda: (row for _, row in inputs.iter_rows()))
    groups = _open_column(table, "group_by", options.group_by, _GROUP_NAMES, _parse_group)
    dates = _open_column(table, "date_column", options.date_column, _DATE_NAMES, parse_date)
    ratings = _open_column(
        table, "rating_column", options.rating_column, _RATING_NAMES, _parse_rating, is_rating_name
    )
    sampler, row_hashes = _TextSampler(), array.array("q")
    for row_index, (text, row) in enumerate(inputs.iter_rows()):
        cells = groups.add_row(row), dates.add_row(row), ratings.add_row(row)
        may_repeat = options.count_duplicates or count_words(text[:200]) < MIN_DUPLICATE_WORDS
        row_hashes.append(row_index if may_repeat else hash((*text.split(), cells)))
        if len(text) <= MAX_CHARACTERS and text.strip():
            sampler.add_text(text)
        if row_index % _PROGRESS_INTERVAL == 0:
            on_progress(row_index)
    row_count = len(row_hashes)
    if not row_count:
        raise RhotlError(f"{source} has no rows; give a file with texts in it.")
    is_duplicate = np.ones(row_count, bool)
    is_duplicate[np.unique(row_hashes, return_index=True)[1]] = False

    blank: tuple[list[Any], np.ndarray] = [], np.full(row_count, -1)
    if (
        groups.is_inferred
        and not 2 <= len(groups.spellings) <= row_count / _MIN_INFERRED_GROUP_SIZE
    ):
        groups.name = None
    group_names, group_ids = groups.decode("group_by", lambda _: groups.spellings) or blank
    date_values, date_ids = (
        dates.decode("date_column", lambda values: _resolve_dates(values, options.date_order))
        or blank
    )
    convert_ratings: Callable[[list[float]], list[float]] = (
        _check_star_scale if ratings.is_inferred else list
    )
    rating_values, rating_ids = ratings.decode("rating_column", convert_ratings) or blank
    return Metadata(
        is_duplicate=is_duplicate,
        group_ids=group_ids,
        group_names=group_names,
        dates=np.array([*date_values, None], "datetime64[D]")[date_ids],
        ratings=np.array([*rating_values, np.nan])[rating_ids],
        group_column=groups.name,
        date_column=dates.name,
        rating_column=ratings.name,
        discovery_texts=sampler.select_texts(),
    )


def _open_column(
    table: Table,
    flag: str,
    requested: str | None,
    name_patterns: list[str],
    parse: Callable[[Any], Hashable],
    is_fallback_name: Callable[[str], bool] = lambda name: False,
) -> _EncodedColumn:
    """Opens the column `requested`, or the only match of the first pattern that has any."""
    if requested is not None:
        index = find_column(table, flag, requested, ()) if requested else None
        return _EncodedColumn(table, index, False, parse)
    names = list(map(normalize_column_name, table.columns))
    masks = [[re.fullmatch(pattern, name) for name in names] for pattern in name_patterns]
    for mask in [*masks, map(is_fallback_name, table.columns)]:
        indices = list(itertools.compress(itertools.count(), mask))
        if len(indices) == 1:
            return _EncodedColumn(table, indices[0], True, parse)
        if indices:
            candidates = format_values(table.columns[index] for index in indices)
            logger.warning(f"Any of {candidates} could be --{flag}; pass it to choose one.")
            break
    return _EncodedColumn(table, None, True, parse)


def _parse_group(cell: object) -> str:
    return " ".join(format_cell(cell).casefold().split())


def _parse_rating(cell: object) -> float | None:
    key = get_label_key(cell)
    return key if isinstance(key, float) else None


def _check_star_scale(ratings: list[float]) -> list[float]:
    if not 0 <= min(ratings) <= max(ratings) <= _MAX_INFERRED_RATING:
        raise RhotlError(f"has values outside 0 to {_MAX_INFERRED_RATING}; name it to use it.")
    return ratings


def _resolve_dates(values: list[Any], order: str | None) -> list[Any]:
    numeric_dates = [value for value in values if isinstance(value, NumericDate)]
    order = order or infer_date_order(numeric_dates)
    dates = [value.to_date(order) if isinstance(value, NumericDate) else value for value in values]
    if invalid := [str(value) for value, date in zip(values, dates, strict=True) if not date]:
        problem = f"dates that are invalid in the order {order}, such as {invalid[0]}."
        if len(invalid) > _MAX_UNREADABLE_FRACTION * len(values):
            raise RhotlError(f"has {problem} Pass another --date_order.")
        logger.warning(f"Ignoring {problem}")
    return dates
