"""Reads a user's word lists from files, directories and zip archives."""

import collections
import contextlib
import io
import logging
import pathlib
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from etils import epath

from rhotl.errors import RhotlError
from rhotl.tabular.delimited import detect_delimiter, split_line
from rhotl.tabular.labels import POLARITY_RANKS, find_polarity_word
from rhotl.utils.decoding import decode_stream, open_bytes
from rhotl.utils.filesystem import get_suffix, to_path

logger = logging.getLogger("rhotl")

_CUE_NAMES = {
    "negation": "negation",
    "negations": "negation",
    "否定": "negation",
    "suppositive": "suppositive",
    "假设": "suppositive",
    "interrogative": "interrogative",
    "疑问": "interrogative",
    "other": "other",
}
_WORD_COLUMN_NAMES = {"word", "words", "term", "entry", "词", "词语", "詞", "詞語"}
_CUE_COLUMN_NAMES = {
    "polarity",
    "sentiment",
    "kind",
    "cue",
    "class",
    "label",
    "极性",
    "極性",
    "情感",
}
_LIST_SUFFIXES = {".txt", ".tsv", ".csv", ".pos", ".neg", ".dic", ".dict", ".lst", ""}
# HowNet's first line: 中文正面评价词语 3730
_TITLE_WITH_COUNT = re.compile(r".*[词詞][语語]\s+\d+")
_MAX_HEADER_ROWS = 5
_MAX_LIST_BYTES = 50_000_000
_FORMAT_HINT = (
    "Put the polarity in the file's name, as in positive.txt or 负面.txt, or write each line as "
    "the word, a tab or comma, and positive, negative, negation, suppositive, interrogative or "
    "other."
)


def read_word_lists(paths: Iterable[epath.PathLike]) -> dict[str, str]:
    """Reads key words and their cues. A word with conflicting cues is dropped.

    Args:
        paths: Files, directories and zip archives.

    Returns:
        The name of each word's cue, such as "positive".

    Raises:
        RhotlError: A path cannot be read, or has no word with a cue.
    """
    cues_by_word: dict[str, set[str]] = collections.defaultdict(set)
    for path in paths:
        for word, cue in _read_entries(path):
            cues_by_word[word].add(cue)
    words = {word: cues.pop() for word, cues in cues_by_word.items() if len(cues) == 1}
    if cues_by_word:
        counts = collections.Counter(words.values()).most_common()
        summary = ", ".join(f"{count:,} {cue}" for cue, count in counts) or "no words"
        conflict_count = len(cues_by_word) - len(words)
        logger.info(f"Word lists: {summary}; dropped {conflict_count:,} with conflicting cues.")
    return words


def _read_entries(path: epath.PathLike) -> list[tuple[str, str]]:
    """Returns the (word, cue) pairs under `path`, skipping files that are not word lists."""
    entries: list[tuple[str, str]] = []
    files = list(_iter_list_files(path))
    for name, content in files:
        with decode_stream(io.BytesIO(content), name) as text:
            file_entries = _parse_entries(name, list(text))
        if not file_entries and len(files) > 1:
            logger.info(f"Skipped {name}: it has no words with a polarity.")
        entries += file_entries
    if not entries:
        raise RhotlError(f"{path} has no words with a polarity. {_FORMAT_HINT}")
    return entries


def _iter_list_files(path: epath.PathLike) -> Iterator[tuple[str, bytes]]:
    if to_path(path).is_dir():
        for child in sorted(to_path(path).iterdir()):
            if _is_list_name(child.name) or get_suffix(child) == ".zip":
                yield from _iter_list_files(child)
        return
    with open_bytes(path) as file:
        content = _read_bounded(file, str(path))
    if not content.startswith(b"PK\x03\x04"):
        yield str(path), content
        return
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "[Content_Types].xml" in archive.namelist():
                raise RhotlError(f"{path} is a workbook; save the word list as CSV.")
            for member in archive.infolist():
                if not member.is_dir() and _is_list_name(pathlib.PurePath(member.filename).name):
                    name = f"{path}/{_decode_member_name(member)}"
                    with archive.open(member) as stream:
                        yield name, _read_bounded(stream, name)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise RhotlError(f"{path} cannot be unpacked ({error}); give its files instead.") from None


def _read_bounded(file: IO[bytes], name: str) -> bytes:
    content = file.read(_MAX_LIST_BYTES + 1)
    if len(content) > _MAX_LIST_BYTES:
        raise RhotlError(f"{name} is over {_MAX_LIST_BYTES:,} bytes, the limit for a word list.")
    return content


def _is_list_name(name: str) -> bool:
    is_notice = name.lower().startswith((".", "readme", "license", "licence"))
    return not is_notice and get_suffix(name) in _LIST_SUFFIXES


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Archives from Chinese Windows have GBK or Big5 names, which `zipfile` decodes as cp437."""
    candidates = [member.filename]
    for encoding in ("utf-8", "gb18030", "cp950"):
        with contextlib.suppress(UnicodeError):
            candidates.append(member.filename.encode("cp437").decode(encoding))
    return next(filter(_parse_cue_from_file_name, candidates), member.filename)


def _parse_cue_from_file_name(name: str) -> str | None:
    file_name = pathlib.PurePath(name).name
    for word in re.findall("[a-z]+|否定|假设|疑问", file_name.lower()):
        if word in _CUE_NAMES and (word != "other" or file_name.lower().startswith("other.")):
            return _CUE_NAMES[word]
    return _parse_cue(find_polarity_word(file_name) or "")


def _parse_cue(cell: str) -> str | None:
    name = "_".join(cell.casefold().split())
    if name in POLARITY_RANKS:
        return _convert_score_to_cue(POLARITY_RANKS[name])
    return _CUE_NAMES.get(name)


def _convert_score_to_cue(score: float) -> str:
    return "positive" if score > 0 else "negative" if score < 0 else "other"


def _parse_entries(name: str, lines: Sequence[str]) -> list[tuple[str, str]]:
    rows = _select_word_and_cue_cells(_parse_rows(lines))
    cells = [cell for _, cell in rows]
    cues = [_parse_cue(cell) for cell in cells]
    if 2 * cues.count(None) > len(cues):
        if file_cue := _parse_cue_from_file_name(name):
            return [(row[0], file_cue) for row in rows]
        cues = _parse_scores(cells)
        if not cues:
            return []
    entries = []
    for row, cell, cue in zip(rows, cells, cues, strict=True):
        if cue is None:
            raise RhotlError(f"{name} gives {row[0]!r} the polarity {cell!r}. {_FORMAT_HINT}")
        entries.append((row[0], cue))
    return entries


def _parse_rows(lines: Sequence[str]) -> list[list[str]]:
    lines = [text for line in lines if (text := line.strip()) and text[0] not in "#;"]
    if lines and _TITLE_WITH_COUNT.fullmatch(lines[0]):
        del lines[0]
    delimiter = detect_delimiter(lines, "\t,;") or "\t"
    rows = (split_line(line, delimiter) for line in lines)
    return [[cell.strip(' "\u3000') for cell in row] for row in rows]


def _select_word_and_cue_cells(rows: list[list[str]]) -> list[tuple[str, str]]:
    """Returns the first two columns, or those that a header names, without title rows."""
    word_index, cue_index = 0, 1
    for row_index, row in enumerate(rows[:_MAX_HEADER_ROWS]):
        word_indices = [i for i, cell in enumerate(row) if cell.casefold() in _WORD_COLUMN_NAMES]
        cue_indices = [i for i, cell in enumerate(row) if cell.casefold() in _CUE_COLUMN_NAMES]
        if word_indices and (cue_indices or row_index == 0):
            word_index = word_indices[0]
            cue_index = (cue_indices or [word_indices[0] + 1])[0]
            rows = rows[row_index + 1 :]
            break
    cells = (dict(enumerate(row)) for row in rows)
    return [(row[word_index], row.get(cue_index, "")) for row in cells if row.get(word_index)]


def _parse_scores(cells: Sequence[str]) -> list[str | None]:
    """Parses signed scores, as in AFINN. Unsigned numbers may be counts, so they give []."""
    try:
        scores = [float(cell) for cell in cells]
    except ValueError:
        return []
    return [_convert_score_to_cue(score) for score in scores] if min(scores) < 0 else []
