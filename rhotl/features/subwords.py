"""Subword tokens: a word outside the vocabulary is split into entries that are in it."""

import itertools
import re
from collections.abc import Mapping

import numpy as np

from rhotl.features.vocabulary import UNKNOWN_ID, Vocabulary
from rhotl.text.normalization import is_han, is_latin_or_digit, to_code_points

Subword = tuple[int, int, int]  # Start, end and id.

_REPEATED_LETTER = re.compile(r"([a-z])\1+")
_MAX_REPEATED_RUNS = 4
_MIN_COMPOUND_LENGTH, _MAX_WORD_LENGTH = 7, 40
_MAX_SUBWORDS = 5
# Short or rare entries would spell almost any name. Ids are in order of frequency.
_MAX_ID_BY_LENGTH = {1: 0, 2: 100, 3: 1000}
_MAX_SUBWORD_ID = 10_000


def split_unknown_words(
    text: str, starts: np.ndarray, ends: np.ndarray, vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Splits an unknown Chinese word into characters, and an English one by `split_latin_word`.

    Args:
        text: normalized text.
        starts: `[words]`, the first index of each word in `text`.
        ends: `[words]`, the index after each word.
        vocabulary: its entries in order of frequency.

    Returns:
        The starts, ends and ids of the tokens, each `[tokens]`.
    """
    codes, ids = to_code_points(text), vocabulary.encode_spans(text, starts, ends)
    is_unknown = (ids == UNKNOWN_ID) & (ends - starts > 1)
    if not is_unknown.any():
        return starts, ends, ids
    is_latin = is_unknown & is_latin_or_digit(codes[starts])
    is_latin &= ~is_han(codes[ends - 1])
    counts = np.where(is_unknown & ~is_latin, ends - starts, 1)
    latin_spans = zip(starts[is_latin].tolist(), ends[is_latin].tolist(), strict=True)
    subwords = [
        split_latin_word(text[start:end], vocabulary.token_to_id) for start, end in latin_spans
    ]
    counts[is_latin] = list(map(len, subwords))

    word_indices = np.repeat(np.arange(len(starts)), counts)
    token_starts, token_ends, ids = starts[word_indices], ends[word_indices], ids[word_indices]
    is_character = (is_unknown & ~is_latin)[word_indices]
    offsets = np.arange(len(ids)) - (np.cumsum(counts) - counts)[word_indices]
    token_starts[is_character] += offsets[is_character]
    token_ends[is_character] = token_starts[is_character] + 1
    ids[is_character] = vocabulary.encode_spans(
        text, token_starts[is_character], token_ends[is_character]
    )
    is_subword = is_latin[word_indices]
    spans = np.array(list(itertools.chain(*subwords)), np.int64).reshape(-1, 3)
    token_ends[is_subword] = token_starts[is_subword] + spans[:, 1]
    token_starts[is_subword] += spans[:, 0]
    ids[is_subword] = spans[:, 2]
    return token_starts, token_ends, ids


def split_latin_word(word: str, token_to_id: Mapping[str, int]) -> list[Subword]:
    """Reads `goooood` as `good`, and `neveragain` as `never` and `again`.

    Args:
        word: A word that the vocabulary lacks.
        token_to_id: The vocabulary, with ids in order of frequency.

    Returns:
        Subwords that cover `word`; a single `UNKNOWN_ID` if no entries spell it.
    """
    if len(word) <= _MAX_WORD_LENGTH and word.isalpha():
        if (shortened_id := _find_shortened_id(word, token_to_id)) != UNKNOWN_ID:
            return [(0, len(word), shortened_id)]
        if len(word) >= _MIN_COMPOUND_LENGTH and (subwords := _split_compound(word, token_to_id)):
            return subwords
    return [(0, len(word), UNKNOWN_ID)]


def _find_shortened_id(word: str, token_to_id: Mapping[str, int]) -> int:
    """The most frequent entry that has one or two letters for each run of a repeated letter."""
    segments = _REPEATED_LETTER.split(word)
    if not 0 < len(segments) // 2 <= _MAX_REPEATED_RUNS:
        return UNKNOWN_ID
    choices = [(text, text * 2) if i % 2 else (text,) for i, text in enumerate(segments)]
    spellings = map("".join, itertools.product(*choices))
    return min(
        (token_to_id[spelling] for spelling in spellings if spelling in token_to_id),
        default=UNKNOWN_ID,
    )


def _split_compound(word: str, token_to_id: Mapping[str, int]) -> list[Subword] | None:
    """The fewest frequent entries that spell `word`, by breadth-first search."""
    paths: dict[int, list[Subword]] = {0: []}
    frontier = [0]
    for start in frontier:
        if len(paths[start]) == _MAX_SUBWORDS:
            break
        for end in range(len(word), start, -1):
            if end in paths or not (token_id := token_to_id.get(word[start:end])):
                continue
            if token_id < _MAX_ID_BY_LENGTH.get(end - start, _MAX_SUBWORD_ID):
                paths[end] = [*paths[start], (start, end, token_id)]
                frontier.append(end)
        if len(word) in paths:
            return paths[len(word)]
    return None
