"""Splits texts into clauses and words, stored as flat arrays with offsets."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from rhotl.text.normalization import HAN_PATTERN
from rhotl.text.repair import RepairedText, repair_text
from rhotl.text.tokenizers import (
    ABBREVIATION_PATTERN,
    NUMBER_PATTERN,
    URL_PATTERN,
    WORD_START_BIT,
    tag_chinese_characters,
    tag_english_characters,
    tokenize_chinese,
    tokenize_english,
)

_CLAUSE_DELIMITERS = r",.;:!?。…⋯~〜—"
_CLOSING_BRACKETS = r"”)\]」』】》"

_CLAUSE_BODY = "|".join(
    [
        rf"[^{_CLAUSE_DELIMITERS}\sa-z\d-]++",
        r"[a-z ]* (?=[a-z])",  # Plain words in one step, for speed.
        URL_PATTERN,
        NUMBER_PATTERN,
        ABBREVIATION_PATTERN,
        r"[a-z]++|\d++|-(?!-)",
        r"\.(?=(?:com|org|net|cn|edu|gov)(?![a-z]))",
        # Between two Chinese characters, a space is a clause delimiter.
        rf"(?:(?<![{HAN_PATTERN}]) ++| ++(?![{HAN_PATTERN}]))(?=\S)",
    ]
)
# Groups repeat inside atomic groups: a possessive group can match wrongly in Python 3.11.2.
_PUNCTUATION = rf"(?>(?: *+(?:[{_CLAUSE_DELIMITERS}]|--++)[{_CLOSING_BRACKETS}]*+)*)"
# A fast path for the most frequent clause bodies. No abbreviation ends with four letters.
_PLAIN_BODY = r"[一-鿿、“”()]++(?=[,。!?\n])|[a-z][a-z ']*+(?<=[a-z]{4})(?=[,!?\n]|\.[ \n])"
_CLAUSE = re.compile(
    rf"(?=\S)(?:{_PLAIN_BODY}|{_PUNCTUATION}(?>(?:{_CLAUSE_BODY})*)){_PUNCTUATION}"
)


@dataclasses.dataclass(frozen=True)
class SegmentedTexts:
    """Texts joined by line breaks. Offsets index `normalized_text`, unless noted."""

    repaired: RepairedText
    source_starts: np.ndarray  # [texts + 1], in the raw texts joined by line breaks
    text_starts: np.ndarray  # [texts + 1]
    clause_spans: np.ndarray  # [clauses, 2]
    is_word_start: np.ndarray  # bool [characters]; whitespace also starts a word
    parts_of_speech: np.ndarray  # [characters]

    @property
    def normalized_text(self) -> str:
        return self.repaired.text

    def get_text_indices(self, positions: np.ndarray) -> np.ndarray:
        """Returns the index of the text that contains each character offset in `positions`."""
        return np.searchsorted(self.text_starts, positions, side="right") - 1

    def locate_spans(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Maps spans of `normalized_text` to the raw texts.

        Args:
            spans: Start and end offsets, `[spans, 2]`. Each span lies within one text.

        Returns:
            The index of each span's text, `[spans]`; and its offsets in that text, `[spans, 2]`.
        """
        rows = self.get_text_indices(spans[:, 0])
        return rows, self.repaired.map_to_source(spans) - self.source_starts[rows, None]

    def merge_clauses(self, first_text: int = 0) -> Self:
        """Merges the clauses of each text into one.

        Args:
            first_text: The texts before this index keep their clauses.

        Returns:
            A copy with new `clause_spans`.
        """
        starts, ends = self.clause_spans.T
        text_indices = self.get_text_indices(starts)
        is_first = (text_indices < first_text) | (np.diff(text_indices, prepend=-1) > 0)
        spans = np.stack([starts[is_first], ends[np.roll(is_first, -1)]], axis=1)
        return dataclasses.replace(self, clause_spans=spans)


def find_clause_spans(normalized_text: str) -> list[tuple[int, int]]:
    """Finds the clauses of a text.

    Args:
        normalized_text: One normalized text, or many joined by line breaks.

    Returns:
        The start and end offset of each clause, including its closing punctuation.
    """
    return list(map(re.Match.span, _CLAUSE.finditer(normalized_text)))


def split_clauses(text: str) -> list[str]:
    """Splits a text into clauses.

    Args:
        text: A raw text.

    Returns:
        The clauses, as substrings of `text`.
    """
    repaired = repair_text(text)
    spans = repaired.map_to_source(np.array(find_clause_spans(repaired.text), int).reshape(-1, 2))
    return [text[start:end] for start, end in spans.tolist()]


def segment_texts(texts: Sequence[str], language: str, segmenter: str = "rjieba") -> SegmentedTexts:
    """Normalizes texts, and finds their clauses, words and parts of speech.

    Args:
        texts: Raw texts.
        language: "zh" or "en".
        segmenter: "rjieba" or "jieba"; used for Chinese.

    Returns:
        The segmentation of all `texts`.
    """
    repaired = repair_text("\n".join([*texts, ""]), language)
    normalized_text = repaired.text
    tag_bytes = (
        tag_chinese_characters(normalized_text, segmenter)
        if language == "zh"
        else tag_english_characters(normalized_text)
    )
    tags = np.frombuffer(tag_bytes, np.int8)
    spans = np.fromiter(itertools.chain.from_iterable(find_clause_spans(normalized_text)), np.int64)
    source_starts = np.cumsum([0, *map(len, texts)]) + np.arange(len(texts) + 1)
    return SegmentedTexts(
        repaired=repaired,
        source_starts=source_starts,
        text_starts=repaired.map_from_source(source_starts),
        clause_spans=spans.reshape(-1, 2),
        is_word_start=tags >= WORD_START_BIT,
        parts_of_speech=tags & (WORD_START_BIT - 1),
    )


def split_words(texts: Sequence[str], language: str, segmenter: str = "rjieba") -> list[list[str]]:
    """Tokenizes texts into words.

    Args:
        texts: Raw texts.
        language: "zh" or "en".
        segmenter: "rjieba" or "jieba"; used for Chinese.

    Returns:
        The normalized words and punctuation of each text.
    """

    def tokenize_text(text: str) -> list[str]:
        normalized_text = repair_text(text, language).text
        return (
            tokenize_chinese(normalized_text, segmenter)
            if language == "zh"
            else tokenize_english(normalized_text)
        )

    return [[token for token in tokenize_text(text) if not token.isspace()] for text in texts]


def extract_substrings(text: str, starts: np.ndarray, ends: np.ndarray) -> list[str]:
    """Slices a text.

    Args:
        text: The text.
        starts: Start offsets, `[spans]`.
        ends: End offsets, `[spans]`.

    Returns:
        The substring of each span.
    """
    return [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
