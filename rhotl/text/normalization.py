"""Character classes, length-preserving normalization, and edits with offset maps."""

import functools
import html
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import opencc

_HAN_RANGES = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
# For regular expressions.
HAN_PATTERN = "".join(f"{chr(first)}-{chr(last)}" for first, last in _HAN_RANGES)
HAN_CHARACTER = re.compile(f"[{HAN_PATTERN}]")

# The result of `map_characters` by code point, or 0 until the character first occurs.
_CHARACTER_MAP = np.zeros(sys.maxunicode + 1, "<u4")
_LINE_BREAKS = "\n\r\v\f\x85\u2028\u2029"
_TAG = re.compile(
    r"</?(?:(?P<block>br|p|div|li|ul|ol|tr|td|table|h[1-6r]|html|body|script|style)"
    r"|a|b|i|u|em|strong|span|font|img)(?: [^<>=\n]{1,40}=[^<>\n]{0,500})? ?/?>"
)
# Exports escape an entity several times, and some drop its semicolon.
_ENTITY = re.compile(r"&(?:amp;|#0?38;){0,8}([a-z]{2,8};|#\d{1,7};?|#x[0-9a-f]{1,5};)")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")

Edit = tuple[int, int, str]  # Start, end and replacement.


class OffsetMap(NamedTuple):
    """The span of each edit, before and after it. Row 0 is an empty edit at offset -1."""

    source_spans: np.ndarray  # [edits + 1, 2]
    target_spans: np.ndarray  # [edits + 1, 2]

    def map_to_target(self, offsets: np.ndarray) -> np.ndarray:
        """Maps source offsets to target offsets.

        Args:
            offsets: `[offsets]`, none inside an edit.

        Returns:
            The target offsets, `[offsets]`.
        """
        rows = self.source_spans[:, 1].searchsorted(offsets, side="right") - 1
        return offsets + self.target_spans[rows, 1] - self.source_spans[rows, 1]

    def map_to_source(self, spans: np.ndarray) -> np.ndarray:
        """Maps target spans to source spans.

        Args:
            spans: `[spans, 2]`.

        Returns:
            The source spans, `[spans, 2]`. Each covers every edit that it overlaps.
        """
        starts, ends = spans.T
        source_starts, source_ends = self.source_spans.T
        target_starts, target_ends = self.target_spans.T
        rows = target_starts.searchsorted(starts, side="right") - 1
        distances = starts - target_ends[rows]
        starts = np.where(distances < 0, source_starts[rows], source_ends[rows] + distances)
        rows = target_starts.searchsorted(ends) - 1
        ends = source_ends[rows] + np.maximum(ends - target_ends[rows], 0)
        return np.stack([starts, ends], axis=1)


def to_code_points(text: str) -> np.ndarray:
    """Converts a string to an array.

    Args:
        text: Any string.

    Returns:
        Its code points, as read-only uint32 `[characters]`.
    """
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def is_han(codes: np.ndarray) -> np.ndarray:
    """Tests for Chinese characters.

    Args:
        codes: Code points, `[characters]`.

    Returns:
        bool `[characters]`.
    """
    return _build_han_table().take(codes, mode="clip")


def is_space(codes: np.ndarray) -> np.ndarray:
    """Tests for whitespace.

    Args:
        codes: Code points of a normalized text, `[characters]`.

    Returns:
        bool `[characters]`.
    """
    return codes <= ord(" ")


def is_digit(codes: np.ndarray) -> np.ndarray:
    """Tests for ASCII digits.

    Args:
        codes: Code points, `[characters]`.

    Returns:
        bool `[characters]`.
    """
    return (codes >= ord("0")) & (codes <= ord("9"))


def is_latin_or_digit(codes: np.ndarray) -> np.ndarray:
    """Tests for lower-case ASCII letters and digits.

    Args:
        codes: Code points, `[characters]`.

    Returns:
        bool `[characters]`.
    """
    return ((codes >= ord("a")) & (codes <= ord("z"))) | is_digit(codes)


def is_punctuation(codes: np.ndarray) -> np.ndarray:
    """Tests for punctuation, and for symbols other than emoji.

    Args:
        codes: Code points, `[characters]`.

    Returns:
        bool `[characters]`.
    """
    return _build_punctuation_table().take(codes, mode="clip")


def find_spans(is_boundary: np.ndarray, is_whitespace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits a text at boundaries and at whitespace.

    Args:
        is_boundary: bool `[characters]`, true where a span starts.
        is_whitespace: bool `[characters]`. The last character must be whitespace.

    Returns:
        The start and end offsets, each `[spans]`, of the spans that are not whitespace.
    """
    is_boundary = is_boundary | is_whitespace
    is_boundary[1:] |= is_whitespace[:-1]
    boundaries = is_boundary.nonzero()[0]
    is_token = ~is_whitespace[boundaries[:-1]]
    return boundaries[:-1][is_token], boundaries[1:][is_token]


def normalize_text(text: str) -> str:
    """Converts a text to half-width, lower-case, simplified script, and blanks out HTML.

    Args:
        text: A raw text.

    Returns:
        A string of the same length.
    """
    text = _ENTITY.sub(
        lambda match: _decode_entity(match).ljust(len(match[0])), map_characters(text)
    )
    return _TAG.sub(lambda match: _replace_tag(match).ljust(len(match[0])), text)


def map_characters(text: str) -> str:
    """Maps each character to its half-width, lower-case, simplified form.

    Args:
        text: A raw text.

    Returns:
        A string of the same length.
    """
    codes = to_code_points(text)
    mapped = _CHARACTER_MAP.take(codes)
    if not mapped.all():
        new_codes = list(set(codes[mapped == 0].tolist()))
        _CHARACTER_MAP[new_codes] = _compute_mapped_codes(new_codes)
        mapped = _CHARACTER_MAP.take(codes)
    return mapped.tobytes().decode("utf-32-le")


def find_entity_edits(text: str) -> Iterator[Edit]:
    """Finds HTML entities.

    Args:
        text: A result of `map_characters`.

    Returns:
        An iterator over the edits that decode them.
    """
    return ((*match.span(), _decode_entity(match)) for match in _ENTITY.finditer(text))


def find_tag_edits(text: str) -> Iterator[Edit]:
    """Finds HTML tags.

    Args:
        text: A result of `map_characters`.

    Returns:
        An iterator over the edits that replace them with whitespace.
    """
    return ((*match.span(), _replace_tag(match)) for match in _TAG.finditer(text))


def get_deduplication_key(text: str) -> str:
    """Computes a key that ignores script, case, spacing and punctuation.

    Args:
        text: A raw text.

    Returns:
        A string that is equal for duplicates.
    """
    return get_normalized_deduplication_key(normalize_text(text))


def get_normalized_deduplication_key(normalized_text: str) -> str:
    """Computes `get_deduplication_key` without normalizing again.

    Args:
        normalized_text: A result of `normalize_text`.

    Returns:
        A string that is equal for duplicates.
    """
    return _NOT_ALPHANUMERIC.sub("", normalized_text) or normalized_text.strip()


def apply_edits(text: str, edits: Sequence[Edit]) -> tuple[str, OffsetMap]:
    """Replaces spans of a text.

    Args:
        text: The source text.
        edits: Sorted, non-overlapping edits.

    Returns:
        The edited text, and the map between source and target offsets.
    """
    substrings, previous_end = [], 0
    for start, end, replacement in edits:
        substrings += [text[previous_end:start], replacement]
        previous_end = end
    target_spans = np.cumsum([0, 0, *map(len, substrings)]).reshape(-1, 2)
    target_spans[0] = -1
    source_spans = np.array([(-1, -1), *(edit[:2] for edit in edits)])
    return "".join(substrings) + text[previous_end:], OffsetMap(source_spans, target_spans)


@functools.cache
def _build_han_table() -> np.ndarray:
    table = np.zeros(_HAN_RANGES[-1][1] + 2, bool)
    for first, last in _HAN_RANGES:
        table[first : last + 1] = True
    return table


@functools.cache
def _build_punctuation_table() -> np.ndarray:
    # Normalization maps the full-width forms below this range, whose last character is a letter.
    categories = map(unicodedata.category, map(chr, range(0x3042)))
    return np.array([name[0] == "P" or name in ("Sm", "Sk", "Sc") for name in categories])


def _decode_entity(match: re.Match[str]) -> str:
    return map_characters(html.unescape(f"&{match[1]}"))


def _replace_tag(match: re.Match[str]) -> str:
    return "\n" if match["block"] else " "


def _compute_mapped_codes(codes: Sequence[int]) -> list[int]:
    characters = [_normalize_character(chr(code)) for code in codes]
    # One character per line: OpenCC's phrase rules would depend on the neighbours.
    if han := [character for character in characters if "\u3400" <= character < "\ua000"]:
        simplified = dict(zip(han, _load_converter().convert("\n".join(han))[::2], strict=True))
        characters = [simplified.get(character, character) for character in characters]
    return list(map(ord, characters))


@functools.cache
def _load_converter() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


def _normalize_character(character: str) -> str:
    if "\ud800" <= character <= "\udfff":  # A lone surrogate, which segmenters reject.
        return " "
    if "\u3400" <= character < "\uf900" or character > "\uffff":  # Includes Han and emoji.
        return character
    if character in _LINE_BREAKS:
        return "\n"
    if character in "‘’´":
        return "'"
    if unicodedata.category(character) in ("Cc", "Cf", "Zs") or character in "\ufe0e\ufe0f":
        return " "
    normalized = unicodedata.normalize("NFKC", character).lower()
    return normalized if len(normalized) == 1 else character
