"""Matches lexicon entries in segmented texts, and aligns word boundaries with the matches."""

import dataclasses
import itertools

import ahocorasick_rs
import numpy as np
from numpy.typing import ArrayLike

from rhotl.lexicon.lists import Lexicon
from rhotl.text.normalization import find_spans, is_han, is_space, to_code_points
from rhotl.text.segmentation import SegmentedTexts, extract_substrings


@dataclasses.dataclass(frozen=True)
class TaggedWords:
    """The words and punctuation of a `SegmentedTexts`. Each array is `[words]`."""

    starts: np.ndarray
    ends: np.ndarray
    cues: np.ndarray
    conjunctions: np.ndarray
    parts_of_speech: np.ndarray

    def extract_strings(self, normalized_text: str) -> list[str]:
        """Returns each word as a substring of `normalized_text`."""
        return extract_substrings(normalized_text, self.starts, self.ends)


def tag_words(segmented: SegmentedTexts, lexicon: Lexicon) -> TaggedWords:
    """Assigns a cue and a conjunction class to each word.

    A lexicon entry becomes one word, regardless of the segmenter's boundaries. Each word of a
    multi-word entry gets the entry's cue. No word crosses a clause boundary.

    Args:
        segmented: The texts.
        lexicon: The entries to match.

    Returns:
        The words of all texts.
    """
    codes = to_code_points(segmented.normalized_text)
    entries, starts, ends = _find_matches(segmented, codes, lexicon).T
    is_boundary = segmented.is_word_start & _fill_spans(starts, ends, False, True, len(codes))
    is_boundary[starts] = is_boundary[ends] = is_boundary[segmented.clause_spans.ravel()] = True
    word_starts, word_ends = find_spans(is_boundary, is_space(codes))
    first_words, end_words = word_starts.searchsorted(np.stack([starts, ends]))
    word_entries = _fill_spans(first_words, end_words, entries, -1, len(word_starts))
    return TaggedWords(
        starts=word_starts,
        ends=word_ends,
        cues=lexicon.entry_cues[word_entries],
        conjunctions=lexicon.entry_conjunctions[word_entries],
        parts_of_speech=segmented.parts_of_speech[word_ends - 1],
    )


def find_overlapping_matches(automaton: ahocorasick_rs.AhoCorasick, text: str) -> np.ndarray:
    """Returns every match of `automaton` in `text` as (entry, start, end), `[matches, 3]`."""
    tuples = automaton.find_matches_as_indexes(text, overlapping=True)
    values = itertools.chain.from_iterable(tuples)
    return np.fromiter(values, np.int64, 3 * len(tuples)).reshape(-1, 3)


def select_leftmost_longest(matches: np.ndarray) -> np.ndarray:
    """Resolves overlapping matches in favour of the leftmost, then the longest.

    Args:
        matches: Rows of (entry, start, end), `[matches, 3]`.

    Returns:
        The selected rows, sorted by start.
    """
    _, starts, ends = matches.T
    # One nearly sorted key, which a stable sort orders in almost linear time.
    matches = matches.take(np.argsort((starts << 32) - ends, kind="stable"), axis=0)
    _, starts, ends = matches.T
    # A match that overlaps no earlier one is selected, and excludes those that start inside it.
    is_selected = starts >= np.maximum.accumulate(np.append(0, ends))[:-1]
    undecided, previous_end = np.flatnonzero(starts >= np.maximum.accumulate(ends * is_selected)), 0
    for row, start, end in zip(undecided.tolist(), *matches[undecided, 1:].T.tolist(), strict=True):
        if start >= previous_end:
            is_selected[row], previous_end = True, end
    return matches.compress(is_selected, axis=0)


def _find_matches(segmented: SegmentedTexts, codes: np.ndarray, lexicon: Lexicon) -> np.ndarray:
    """Returns non-overlapping matches as rows of (entry, start, end), `[matches, 3]`."""
    matches = find_overlapping_matches(lexicon.automaton, segmented.normalized_text)
    is_word_start = segmented.is_word_start

    # A Chinese match may start between any two characters, but "no" is not a part of "nothing".
    _, starts, ends = matches.T
    is_aligned = is_han(codes[starts]) | is_word_start[starts]
    is_aligned &= is_han(codes[ends - 1]) | is_word_start[ends]
    matches = select_leftmost_longest(matches.compress(is_aligned, axis=0))

    # A single character matches only in a fully matched token: 好 in 很好, but not in 好像.
    # So both ends of its sequence of adjacent matches must reach the ends of the token.
    _, starts, ends = matches.T
    is_valid = (ends - starts > 1) | (is_word_start[starts] & is_word_start[ends])
    if len(rows := np.flatnonzero(~is_valid)):
        token_offsets = np.append(np.flatnonzero(is_word_start), len(codes))
        next_tokens = token_offsets.searchsorted(ends[rows])
        gaps = np.flatnonzero(np.append(-1, ends) != np.append(starts, -1))
        next_gaps = gaps.searchsorted(rows, side="right")
        is_valid[rows] = (starts[gaps[next_gaps - 1]] <= token_offsets[next_tokens - 1]) & (
            ends[gaps[next_gaps] - 1] >= token_offsets[next_tokens]
        )
    return matches.compress(is_valid, axis=0)


def _fill_spans(
    starts: np.ndarray, ends: np.ndarray, inside: ArrayLike, outside: int, length: int
) -> np.ndarray:
    """Returns `[length]` values: `inside` in each sorted, disjoint span, else `outside`."""
    offsets = np.empty(2 * len(starts) + 2, np.int64)
    offsets[0], offsets[1:-1:2], offsets[2::2], offsets[-1] = 0, starts, ends, length
    values = np.full(len(offsets) - 1, outside)
    values[1::2] = inside
    return values.repeat(offsets[1:] - offsets[:-1])
