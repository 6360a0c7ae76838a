"""Opens a path or standard input, and decompresses and decodes it."""

import codecs
import contextlib
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, TextIO

from etils import epath

from rhotl.errors import RhotlError
from rhotl.utils.filesystem import is_bucket_path, to_path

STANDARD_STREAM = "-"
# GB18030 is a superset of GBK, and cp950 is Windows' variant of Big5.
_LEGACY_ENCODINGS = ["gb18030", "cp950", "cp1252"]
_SAMPLE_BYTES = 1 << 18
_GZIP_SIGNATURE = b"\x1f\x8b"
_MAX_GZIP_RATIO = 100  # Text compresses about 3 to 20 times.
_MAX_GZIP_BYTES = 1 << 26  # The limit of a line; a file up to this size may have any ratio.
_ENCODING_HINT = "Save it as UTF-8, or name its encoding with --encoding."


def get_display_name(path: epath.PathLike) -> str:
    """Returns the name of `path` for messages; "-" is "standard input"."""
    return "standard input" if str(path) == STANDARD_STREAM else str(path)


@contextlib.contextmanager
def open_text(path: epath.PathLike, encoding: str | None = None) -> Iterator[TextIO]:
    """Opens a text file for streaming. Every line ending is read as a line feed.

    Args:
        path: A local or `gs://` path, or "-" for standard input.
        encoding: A codec name, or None to detect the encoding.

    Yields:
        The text stream.
    """
    with open_bytes(path) as file, decode_stream(file, get_display_name(path), encoding) as text:
        yield text


@contextlib.contextmanager
def open_bytes(path: epath.PathLike) -> Iterator[IO[bytes]]:
    """Opens a binary file. A pipe or a remote object is first copied to a temporary file.

    Args:
        path: A local or `gs://` path, or "-" for standard input.

    Yields:
        A seekable binary stream.

    Raises:
        RhotlError: `path` is a URL or a directory, or does not exist.
    """
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        if str(path) == STANDARD_STREAM:
            file = sys.stdin.buffer
        elif to_path(path).is_dir():
            raise RhotlError(f"{path} is a directory; give a file.")
        elif not to_path(path).exists():
            raise RhotlError(f"{path} does not exist; check the path.")
        else:
            file = stack.enter_context(to_path(path).open("rb"))
        if str(path) == STANDARD_STREAM or is_bucket_path(path) or not file.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            file = copy
        yield file


@contextlib.contextmanager
def open_decompressed(file: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Decompresses gzip input into a temporary file.

    Args:
        file: A seekable binary stream.
        name: The file's name, for messages.

    Yields:
        The decompressed copy, or `file` if it is not gzip.

    Raises:
        RhotlError: The gzip data is corrupt or exceeds the size limit.
    """
    is_gzip = file.read(2) == _GZIP_SIGNATURE
    limit = max(_MAX_GZIP_BYTES, _MAX_GZIP_RATIO * file.seek(0, io.SEEK_END))
    file.seek(0)
    if not is_gzip:
        yield file
        return
    with tempfile.TemporaryFile() as copy, gzip.GzipFile(fileobj=file) as source:
        line_bytes = 0
        try:
            while block := source.read(1 << 20):
                copy.write(block)
                line_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
                line_bytes = line_bytes + len(block) if line_end < 0 else len(block) - line_end
                if copy.tell() > limit or line_bytes > _MAX_GZIP_BYTES:
                    raise RhotlError(
                        f"{name} exceeds the limit for gzip input: {limit:,} bytes for this file, "
                        f"and {_MAX_GZIP_BYTES:,} for a line. Decompress it first."
                    )
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RhotlError(f"{name} is a damaged gzip file ({error}); copy it again.") from None
        copy.seek(0)
        yield copy


@contextlib.contextmanager
def decode_stream(
    file: IO[bytes], name: str, encoding: str | None = None, newline: str | None = None
) -> Iterator[TextIO]:
    """Decodes a binary stream as text.

    Args:
        file: A seekable binary stream, which stays open.
        name: The file's name, for messages.
        encoding: A codec name, or None to detect the encoding.
        newline: As for `open`.

    Yields:
        The text stream.

    Raises:
        RhotlError: The encoding is unknown, or `file` has bytes that are invalid in it.
    """
    encoding = encoding or _detect_encoding(file, name)
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding, newline=newline)
    except LookupError:
        raise RhotlError(f"{encoding} is not an encoding; try utf-8, gbk or big5.") from None
    try:
        yield text
    except UnicodeError as error:
        raise RhotlError(f"{name} is not all {encoding} text ({error}). {_ENCODING_HINT}") from None
    finally:
        text.detach()


def _detect_encoding(file: IO[bytes], name: str) -> str:
    head = file.read(4096)
    file.seek(0)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    sample = _sample_non_ascii_lines(file)
    file.seek(0)
    # A NUL in the first line indicates a binary file, or UTF-16 without a byte-order mark.
    if b"\0" not in head[: head.find(b"\n") + 2 if b"\n" in head else None]:
        # Valid UTF-8 has priority, since the detector can reject long emoji sequences.
        with contextlib.suppress(UnicodeDecodeError):
            sample.decode()
            return "utf-8"
        import charset_normalizer

        if match := charset_normalizer.from_bytes(sample, cp_isolation=_LEGACY_ENCODINGS).best():
            return match.encoding
    raise RhotlError(f"{name} is not text in UTF-8, UTF-16, GBK, Big5 or cp1252. {_ENCODING_HINT}")


def _sample_non_ascii_lines(file: IO[bytes]) -> bytes:
    """Returns the first line, and about `_SAMPLE_BYTES` of the first non-ASCII lines."""
    sample = bytearray(file.readline())
    while len(sample) < _SAMPLE_BYTES and (lines := file.readlines(_SAMPLE_BYTES)):
        sample += b"".join(line for line in lines if not line.isascii())
    return bytes(sample)
