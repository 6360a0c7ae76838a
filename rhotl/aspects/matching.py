"""Finds the phrases of topics in tokenized texts."""

import enum
import functools
import re
from typing import NamedTuple

import ahocorasick_rs
import numpy as np

from rhotl.aspects.topics import Topics
from rhotl.features.featurizer import TokenizedTexts
from rhotl.lexicon.tagging import find_overlapping_matches, select_leftmost_longest
from rhotl.text.normalization import HAN_CHARACTER, is_han, to_code_points
from rhotl.text.repair import repair_text


class PhraseKind(enum.IntEnum):
    """An index into `Topic.phrase_groups`."""

    ANYWHERE = 0
    TERM_ONLY = 1
    WEAK = 2


class PhraseMatches(NamedTuple):
    """Each field is `[matches]`, in text order. No two matches share a character."""

    token_starts: np.ndarray
    token_ends: np.ndarray
    topic_indices: np.ndarray
    is_weak: np.ndarray


class _PhraseIndex(NamedTuple):
    automaton: ahocorasick_rs.AhoCorasick
    topic_indices: np.ndarray  # [phrases]
    kinds: np.ndarray  # [phrases]


def match_phrases(
    tokenized: TokenizedTexts, is_term: np.ndarray, topics: Topics, language: str
) -> PhraseMatches:
    """Matches leftmost-longest, on whole tokens.

    A Chinese phrase of two or more characters may also end inside a token, or lie within one.

    Args:
        tokenized: the texts.
        is_term: `[tokens]`, whether each token is in an aspect term.
        topics: the phrases to find.
        language: the language of the texts.

    Returns:
        The matches, as token spans.
    """
    index, text = _index_phrases(topics, language), tokenized.segmented.normalized_text
    matches = find_overlapping_matches(index.automaton, text)

    def find_tokens(matches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of each match's first and last token."""
        edges = matches[:, 1], matches[:, 2] - 1
        return tuple(tokenized.token_starts.searchsorted(edges, side="right") - 1)

    (phrases, starts, ends), (firsts, lasts) = matches.T, find_tokens(matches)
    codes, is_long = to_code_points(text), ends - starts > 1
    is_valid = (tokenized.token_starts[firsts] == starts) | (
        is_long & is_han(codes[starts]) & (firsts == lasts)
    )
    is_valid &= (tokenized.token_ends[lasts] == ends) | (is_long & is_han(codes[ends - 1]))
    is_valid &= (index.kinds[phrases] != PhraseKind.TERM_ONLY) | is_term[firsts] | is_term[lasts]
    matches = select_leftmost_longest(matches[is_valid])
    phrases, (firsts, lasts) = matches[:, 0], find_tokens(matches)
    is_weak = index.kinds[phrases] == PhraseKind.WEAK
    return PhraseMatches(firsts, lasts + 1, index.topic_indices[phrases], is_weak)


@functools.lru_cache(maxsize=8)
def _index_phrases(topics: Topics, language: str) -> _PhraseIndex:
    """A phrase such as "wifi" goes to a topic that is named in `language`, if there is one."""

    def is_foreign(topic_index: int) -> bool:
        return bool(HAN_CHARACTER.search(topics.entries[topic_index].name)) != (language == "zh")

    entries: dict[str, tuple[int, int]] = {}
    for topic_index in sorted(range(len(topics.entries)), key=is_foreign):
        for kind, phrases in enumerate(topics.entries[topic_index].phrase_groups):
            for phrase in repair_text("\n".join(phrases), language).text.split("\n"):
                entries.setdefault(" ".join(phrase.split()), (topic_index, kind))
    entries.pop("", None)
    for phrase, entry in list(entries.items()):
        if phrase[-1].isascii() and phrase[-1].isalpha():
            entries.setdefault(_pluralize_phrase(phrase), entry)
    topic_indices, kinds = np.array(list(entries.values()), np.int64).reshape(-1, 2).T
    return _PhraseIndex(ahocorasick_rs.AhoCorasick(list(entries)), topic_indices, kinds)


def _pluralize_phrase(phrase: str) -> str:
    if re.search(r"[^aeiou]y$", phrase):
        return f"{phrase[:-1]}ies"
    return phrase + ("es" if phrase.endswith(("s", "x", "z", "ch", "sh")) else "s")
