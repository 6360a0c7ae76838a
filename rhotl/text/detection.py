"""Detects the language of texts, and placeholder texts such as "N/A"."""

import collections
import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from rhotl.text.normalization import (
    HAN_CHARACTER,
    HAN_PATTERN,
    is_han,
    map_characters,
    normalize_text,
    to_code_points,
)
from rhotl.text.repair import WORD_BYTES, repair_text
from rhotl.text.tokenizers import URL_PATTERN, load_penn_tags
from rhotl.utils.filesystem import read_builtin_entries
from rhotl.utils.iteration import iter_chunks

LANGUAGE_NAMES = {"zh": "Chinese", "en": "English", "other": "another language"}

_PREFIX_LENGTH = 64  # Most texts are identified from this many characters.
_CHUNK_CHARACTERS = 50_000
_ENGLISH_SCORE, _UNKNOWN_SCORE, _FOREIGN_SCORE = 3, -1, -5
_MIN_SCORE_WITHOUT_FOREIGN_WORDS = -4  # Names, slang and typos are unknown words too.
_FUNCTION_WORDS = "the and this that with very but not is it for of to you my they have were at"
# English words that are as frequent in other languages.
_SHARED_WORDS = (
    "no me in so on an as do die war hat man son pour plus per con come hotel restaurant film "
    "service super top ok personal camera terrible horrible excellent sale van den gut ale ve ll re"
)
_LATIN_LETTER = "a-zß-öø-ɏḀ-ỿ"
_LATIN_WORD = re.compile(rf"(?<![\d{_LATIN_LETTER}])[{_LATIN_LETTER}]++(?!\d)")
_HIRAGANA = re.compile("[ぁ-ゖ]")
_INFLECTED_KANJI = re.compile(f"[{HAN_PATTERN}][ぁ-ねは-ゖ]")  # Not の, which Chinese borrows.
# Emoticons borrow single letters and repeat them, so a word has two different ones.
_OTHER_LETTER = rf"[^\W\d_{_LATIN_LETTER}{HAN_PATTERN}ʰ-˿ㄅ-ㆎ]"
_OTHER_WORD = re.compile(rf"({_OTHER_LETTER})(?!\1)[ऀ-෿ั-๎]?{_OTHER_LETTER}+")
_URL = re.compile(URL_PATTERN)

_MAX_PLACEHOLDER_LENGTH = 80
_IGNORED_CHARACTERS = re.compile(r"[^\w#]+|_")
_NEEDS_NORMALIZATION = re.compile(r"[&<\x80-\U0010ffff](?<=[&<\w])")
_IGNORED_BYTES = bytes(code for code in range(128) if _IGNORED_CHARACTERS.match(chr(code)))


def detect_text_languages(texts: Iterable[str]) -> list[str | None]:
    """Identifies the language of each text.

    Args:
        texts: Raw texts.

    Returns:
        For each text "zh", "en", "other", or None if it has no word, as with emoji alone.
    """
    chunks = iter_chunks(texts, _CHUNK_CHARACTERS)
    return list(itertools.chain.from_iterable(map(_detect_chunk_languages, chunks)))


def detect_language(texts: Iterable[str]) -> str:
    """Identifies the majority language of a corpus.

    Args:
        texts: Raw texts.

    Returns:
        "zh" or "en"; "zh" in a tie.
    """
    counts = collections.Counter(detect_text_languages(texts))
    return "zh" if counts["zh"] >= counts["en"] else "en"


def is_placeholder(text: str) -> bool:
    """Tests for a default text, such as "N/A" or "No review text".

    Args:
        text: A raw text.

    Returns:
        Whether the whole of `text` matches a line of `lexicons/placeholders.txt`.
    """
    if len(text) > _MAX_PLACEHOLDER_LENGTH:
        return False
    if not _NEEDS_NORMALIZATION.search(text):
        key = text.encode("ascii", "ignore").lower().translate(None, _IGNORED_BYTES).decode()
    elif any(map(_excludes_placeholder, text)):  # Skips normalization for most Chinese texts.
        return False
    else:
        key = _IGNORED_CHARACTERS.sub("", normalize_text(text))
    return _compile_placeholder_pattern().fullmatch(key) is not None


def _detect_chunk_languages(texts: Sequence[str]) -> list[str | None]:
    """Identifies plainly Chinese or English texts with array operations, and others one by one."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    offsets = np.append(0, lengths.cumsum())
    joined = "\n".join([*texts, ""])
    is_chinese, is_english = np.zeros(len(texts), bool), np.ones(len(texts), bool)
    if not joined.isascii():
        codes = to_code_points(joined)
        han_counts = np.add.reduceat(is_han(codes), offsets[:-1], dtype=np.int32)
        other_letters = np.flatnonzero(_build_other_letter_table().take(codes, mode="clip"))
        has_other_letters = np.diff(other_letters.searchsorted(offsets)) > 0
        is_chinese = (3 * han_counts >= lengths) & ~has_other_letters
        is_english = (han_counts == 0) & ~has_other_letters
    if len(rows := np.flatnonzero(is_english)):
        is_english[rows] = _has_english_prefix([texts[row] for row in rows.tolist()])
    languages: list[str | None] = ["en" if flag else "zh" for flag in is_english.tolist()]
    for index in np.flatnonzero(~(is_chinese | is_english)).tolist():
        languages[index] = _detect_text_language(texts[index])
    return languages


def _has_english_prefix(texts: Sequence[str]) -> np.ndarray:
    """Tests whether the first words of each text, whose letters are all ASCII, are English."""
    prefixes = (text[:_PREFIX_LENGTH] for text in texts)
    # The words of a mention or a URL are no evidence.
    lines = ["" if "@" in prefix or "://" in prefix else prefix for prefix in prefixes]
    letters = " ".join(["", *lines]).encode("ascii", "replace").lower().translate(WORD_BYTES)
    words = letters.decode().split()
    scores = map(_load_word_scores().get, words, itertools.repeat(_UNKNOWN_SCORE))
    totals = np.append(0, np.cumsum(np.fromiter(scores, np.int64, len(words)) - 1))
    is_letter = np.frombuffer(letters, np.uint8) != ord(" ")
    word_starts = np.flatnonzero(is_letter[1:] > is_letter[:-1])
    offsets = np.cumsum([0, *map(len, lines)]) + np.arange(len(lines) + 1)
    return np.diff(totals[word_starts.searchsorted(offsets)]) > 0


def _detect_text_language(text: str) -> str | None:
    text = _URL.sub(" ", repair_text(text, "en").text)
    han_count = len(HAN_CHARACTER.findall(text))
    words = _LATIN_WORD.findall(text)
    other_count = sum(len(match[0]) for match in _OTHER_WORD.finditer(text))
    hiragana_count = len(_HIRAGANA.findall(text))
    is_japanese = _INFLECTED_KANJI.search(text) and 5 * hiragana_count >= han_count
    if is_japanese or other_count > han_count + 2 * len(words):
        return "other"
    # Brand names can outnumber the characters of a short Chinese review, but they are nouns.
    if han_count and (han_count >= len(words) or sum(map(_is_english_non_noun, words)) < 2):
        return "zh"
    if not words:
        return None
    scores = [
        _load_word_scores().get(word, _UNKNOWN_SCORE if word.isascii() else _FOREIGN_SCORE)
        for word in set(words)
    ]
    min_score = 0 if _FOREIGN_SCORE in scores or other_count else _MIN_SCORE_WITHOUT_FOREIGN_WORDS
    return "en" if sum(scores) >= min_score else "other"


def _is_english_non_noun(word: str) -> bool:
    return len(word) > 1 and not load_penn_tags().get(word, "NN").startswith("NN")


@functools.cache
def _load_word_scores() -> dict[str, int]:
    """Returns each word's evidence that its text is English."""
    words = [word for word, tag in load_penn_tags().items() if word.islower() and tag != "FW"]
    scores = dict.fromkeys(words, _ENGLISH_SCORE)
    shared_words = [*string.ascii_lowercase, *_SHARED_WORDS.split()]
    scores.update({word: 0 for word in shared_words if word in scores})
    loanwords = ("café", "cliché", "clichés", "clichéd", "décor", "naïve", "entrée", "fiancé")
    scores.update(dict.fromkeys(loanwords, 0))
    scores.update(dict.fromkeys(_FUNCTION_WORDS.split(), 2 * _ENGLISH_SCORE))
    foreign_words = " ".join(read_builtin_entries("foreign_words.txt")).split()
    return scores | dict.fromkeys(foreign_words, _FOREIGN_SCORE)


@functools.cache
def _build_other_letter_table() -> np.ndarray:
    """Returns, by code point, whether a character is a letter but neither ASCII nor Han."""
    table = np.zeros(0x10001, bool)
    for code in (*range(0x80, 0x3400), *range(0xFB00, 0x10000)):
        table[code] = unicodedata.category(chr(code)).startswith("L")
    table[0xA000:0xD800] = True  # Mostly Hangul.
    return table


@functools.cache
def _compile_placeholder_pattern() -> re.Pattern[str]:
    return re.compile("|".join(read_builtin_entries("placeholders.txt")).replace("(", "(?:"))


@functools.lru_cache(maxsize=1 << 14)
def _excludes_placeholder(character: str) -> bool:
    """Returns whether `character` is a Han character that occurs in no placeholder."""
    if not HAN_CHARACTER.match(character):
        return False
    return map_characters(character) not in _compile_placeholder_pattern().pattern
