"""Word vector file formats: word2vec text and binary, GloVe, and fastText `.vec`."""

import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import IO, Any, cast

import numpy as np
from etils import epath

from rhotl.errors import RhotlError
from rhotl.utils.decoding import decode_stream, get_display_name, open_bytes

logger = logging.getLogger(__name__)

_SAMPLE_LINE_COUNT = 1000
_MAX_UNDECODABLE_FRACTION = 0.1
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_HEADER = re.compile(r"\s*(\d+)[ \t]+([1-9]\d*)\s*")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)
_GZIP, _ZIP, _FASTTEXT_MODEL = b"\x1f\x8b", b"PK\x03\x04", b"\xba\x16\x4f\x2f"
_FORMAT_HINT = "Give a word2vec, GloVe or fastText .vec file, or a directory from `rhotl embed`."

# A word and its values, or None for a word that is not selected.
_Entries = Iterator[tuple[str, np.ndarray | None]]


def write_vectors(path: epath.Path, words: Sequence[str], vectors: np.ndarray) -> None:
    """Writes vectors in word2vec's text format.

    Args:
        path: the output file.
        words: the word of each row.
        vectors: `[words, size]`.
    """
    numbers = " %.7g" * vectors.shape[1]
    with path.open("wb") as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            line = f"{word}{numbers % tuple(vector.tolist())}\n"
            file.write(line.encode(errors="backslashreplace"))  # UTF-8 has no lone surrogates.


def read_vectors(
    path: epath.PathLike, selected_words: Container[str] | None = None, encoding: str | None = None
) -> tuple[list[str], np.ndarray]:
    """Reads a file of word vectors. A duplicate word keeps its first vector.

    Args:
        path: the file, which may be gzipped.
        selected_words: if given, only these words are parsed and kept.
        encoding: the encoding of a text file; detected if None.

    Returns:
        The words, and their vectors `[words, size]`.
    """
    name = get_display_name(path)
    with open_bytes(path) as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if _peek_header(raw).startswith(_GZIP) else raw
        try:
            return _parse_vectors(file, name, selected_words, encoding)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RhotlError(f"{name} is damaged ({error}); get it again.") from None


def _parse_vectors(
    file: IO[bytes], name: str, selected_words: Container[str] | None, encoding: str | None
) -> tuple[list[str], np.ndarray]:
    start = _peek_header(file)
    if start.startswith(_ZIP):
        raise RhotlError(f"{name} is a zip archive; unpack it and give the file of vectors.")
    if start.startswith(_FASTTEXT_MODEL):
        raise RhotlError(f"{name} is a whole fastText model; give its .vec file.")
    count: int | None
    header = _HEADER.fullmatch(start.partition(b"\n")[0].decode("latin-1"))
    if header and (name.endswith((".bin", ".bin.gz")) or _CONTROL_BYTE.search(start)):
        count, size = map(int, header.groups())
        return _collect_vectors(
            _iter_binary_entries(file, name, size, selected_words), name, count, size
        )
    if not encoding and b"\0" not in start and _is_mostly_utf8(file):
        encoding = "utf-8"
    with decode_stream(file, name, encoding) as text:
        cast(io.TextIOWrapper, text).reconfigure(errors="surrogateescape")
        first = next((line for line in iter(text.readline, "") if line.strip()), "")
        if header := _HEADER.fullmatch(first):
            count, size = map(int, header.groups())
        else:
            count, size = None, len(_split_fields(first)) - 1
        if size < 1:
            raise RhotlError(f"{name} does not start with a word and its numbers. {_FORMAT_HINT}")
        text.seek(0)
        repaired = _replace_undecodable_bytes(text, name)
        lines = (
            (line_number, line) for line_number, line in enumerate(repaired, 1) if line.strip()
        )
        if header:
            next(lines)
        return _collect_vectors(
            _iter_text_entries(lines, name, size, selected_words), name, count, size
        )


def _is_mostly_utf8(file: IO[bytes]) -> bool:
    """Whether at least half of the first non-ASCII lines are valid UTF-8."""
    lines = list(itertools.islice(itertools.filterfalse(bytes.isascii, file), _SAMPLE_LINE_COUNT))
    file.seek(0)
    valid_count = sum(line.decode(errors="ignore").encode() == line for line in lines)
    return 2 * valid_count >= len(lines)


def _replace_undecodable_bytes(lines: Iterable[str], name: str) -> Iterator[str]:
    """word2vec truncates long words inside a character. Many such lines mean a wrong encoding."""
    line_count = undecodable_count = 0
    for line in lines:
        line_count += 1
        if not line.isascii() and _ESCAPED_BYTE.search(line):
            undecodable_count += 1
            line = _ESCAPED_BYTE.sub("\N{REPLACEMENT CHARACTER}", line)
        yield line
    summary = f"{name}: {undecodable_count:,} of {line_count:,} lines have undecodable bytes"
    if undecodable_count > max(1, _MAX_UNDECODABLE_FRACTION * line_count):
        raise RhotlError(f"{summary}; convert the file to UTF-8.")
    if undecodable_count:
        logger.warning(f"{summary}, which were replaced by U+FFFD.")


def _collect_vectors(
    entries: _Entries, name: str, count: int | None, size: int
) -> tuple[list[str], np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    entry_count = 0
    for word, vector in entries:
        entry_count += 1
        if vector is not None:
            if not np.isfinite(vector).all():
                raise RhotlError(f"{name}: the vector of {word!r} is not finite; remove it.")
            vectors.setdefault(word, vector)
    if count not in (None, entry_count):
        raise RhotlError(
            f"{name} has {entry_count:,} vectors, but its first line declares {count:,}; "
            "get the whole file, or correct that line."
        )
    return list(vectors), np.array(list(vectors.values()), np.float32).reshape(-1, size)


def _iter_text_entries(
    lines: Iterable[tuple[int, str]], name: str, size: int, selected_words: Container[str] | None
) -> _Entries:
    for index, (line_number, line) in enumerate(lines):
        word = line.lstrip(" \t").partition(" ")[0].partition("\t")[0]
        # The first line is always parsed, to catch a file of another kind.
        if index and selected_words is not None and word not in selected_words:
            yield word, None
            continue
        fields = _split_fields(line)
        try:
            # A few of GloVe's words contain spaces, but none ends in a number.
            if len(fields) <= size or (
                len(fields) > size + 1 and _NUMBER.fullmatch(fields[-size - 1])
            ):
                raise ValueError(f"it has {len(fields) - 1}")
            word, vector = " ".join(fields[:-size]), np.array(fields[-size:], np.float32)
        except ValueError as error:
            raise RhotlError(
                f"{name}, line {line_number}: expected a word and {size} numbers ({error}). "
                f"{_FORMAT_HINT}"
            ) from None
        yield word, vector if selected_words is None or word in selected_words else None


def _iter_binary_entries(
    file: IO[bytes], name: str, size: int, selected_words: Container[str] | None
) -> _Entries:
    file.readline()
    buffer = b""
    while block := file.read(1 << 20):
        buffer, start = buffer + block, 0
        while 0 <= (separator := buffer.find(b" ", start)) < len(buffer) - 4 * size:
            # word2vec truncates long words at a byte limit, even inside a character.
            word = buffer[start:separator].lstrip(b"\n").decode(errors="replace")
            start = separator + 1 + 4 * size
            is_selected = selected_words is None or word in selected_words
            yield word, np.frombuffer(buffer[separator + 1 : start], "<f4") if is_selected else None
        buffer = buffer[start:]
    if buffer.strip():
        raise RhotlError(f"{name} ends inside a binary vector; get the whole file.")


def _split_fields(line: str) -> list[str]:
    """Splits at spaces and tabs only: other whitespace, such as U+3000, can be a word."""
    return list(filter(None, line.rstrip("\n").replace("\t", " ").split(" ")))


def _peek_header(file: IO[bytes]) -> bytes:
    start = file.read(4096)
    file.seek(0)
    return start
