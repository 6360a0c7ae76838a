"""Finds the phrases of some reviews that could be topics: frequent terms and complaints."""

import collections
import enum
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import snowballstemmer

from rhotl.aspects.head import NEGATIVE, NEUTRAL
from rhotl.aspects.opinions import NO_TOPIC, OpinionBatch, to_polarities
from rhotl.aspects.topics import load_builtin_topics, load_generic_words
from rhotl.features.vocabulary import UNKNOWN_ID, Vocabulary
from rhotl.lexicon.lists import Cue, is_polar
from rhotl.text.segmentation import extract_substrings
from rhotl.text.tokenizers import PartOfSpeech
from rhotl.utils.iteration import factorize_items

_MAX_PHRASE_WORDS = 3
_MIN_ODDS_RATIO = 3.0  # Of a complaint's clause being negative, against any clause.
_MAX_BASE_RATE = 0.5  # A file of complaints alone still has topics.
_MIN_SPECIFICITY = 3.0  # A complaint's frequency here, over its frequency in reviews at large.
_ZIPF_CONSTANT = 0.1  # The word of rank r makes up about this fraction of all words, over r.
_UNKNOWN_RANK = 50_000
_MIN_FOCUS_FRACTION = 0.4  # Of a complaint's occurrences, which are a term or end their clause.
_MIN_TERM_FRACTION = 0.3
_MAX_DEMONSTRATIVE_FRACTION = 0.12
_MAX_REVIEW_FRACTION = 0.1
_FUNCTION_TAGS = [PartOfSpeech[name] for name in ("PRONOUN", "ADVERB", "PREPOSITION", "AUXILIARY")]
_QUANTITY = re.compile("[一二两三四五六七八九十几半].{0,2}")


class Role(enum.IntEnum):
    """What a word may be in a phrase."""

    CONTENT = 0  # Anywhere.
    NEGATION = 1  # Anywhere but last.
    GENERIC = 2  # Only inside.
    DEMONSTRATIVE = 3  # Nowhere, like the next.
    BOUNDARY = 4


class Candidate(NamedTuple):
    spellings: list[str]  # The most frequent first.
    stems: tuple[str, ...]  # Of its content words.
    is_complaint: bool  # Otherwise it counts only as an aspect term.
    clause_indices: np.ndarray  # The clauses that complain of it or tag it as a polar term.
    review_count: int  # Of those clauses.


class _Words(NamedTuple):
    """Each field is `[words]`."""

    stem_ids: np.ndarray
    roles: np.ndarray
    specificities: np.ndarray
    clause_indices: np.ndarray
    review_indices: np.ndarray
    is_negative: np.ndarray  # Whether its clause is.
    is_term: np.ndarray  # Whether it is in a term without a topic.
    ends_polar_term: np.ndarray
    is_last_content: np.ndarray  # Whether no content word follows it in its clause.


def find_candidates(
    batch: OpinionBatch, vocabulary: Vocabulary, language: str, min_review_count: int
) -> list[Candidate]:
    """Finds the frequent phrases that no topic covers.

    A complaint is far more frequent in negative clauses than in others, and far more frequent in
    these reviews than in the shipped model's corpus. The first alone admits filler such as 结果.

    Args:
        batch: The opinions of the reviews, with the built-in topics.
        vocabulary: That of the shipped model, in order of frequency.
        language: "zh" or "en".
        min_review_count: The minimum number of reviews that support a phrase.

    Returns:
        The candidates, unranked.
    """
    tokenized = batch.tagged.tokenized
    words, stems = _describe_words(batch, vocabulary, language)
    base_rate = min(words.is_negative.mean(), _MAX_BASE_RATE)
    candidates, text_count = [], len(batch.text_probabilities)
    for length, starts in _iter_occurrences(words, len(stems), min_review_count):
        lasts, indices = starts + length - 1, starts[0] + np.arange(length)
        is_term = words.is_term[starts] & words.is_term[lasts]
        is_complaint = _is_complaint(words, starts, length, base_rate)
        is_evidence = is_complaint & words.is_negative[starts]
        is_one_character = tokenized.words.ends[lasts[0]] == tokenized.words.starts[starts[0]] + 1
        if is_term.mean() >= _MIN_TERM_FRACTION and not is_one_character:
            is_evidence |= is_term & words.ends_polar_term[lasts]
        review_count = _count_reviews(words, starts[is_evidence])
        if review_count < min_review_count or _is_product_name(words, starts, text_count):
            continue
        spans = tokenized.words.starts[starts], tokenized.words.ends[lasts]
        spellings = extract_substrings(tokenized.segmented.normalized_text, *spans)
        counts = collections.Counter(" ".join(spelling.split()) for spelling in spellings)
        stem_ids = words.stem_ids[indices[words.roles[indices] == Role.CONTENT]]
        candidates.append(
            Candidate(
                spellings=[spelling for spelling, _ in counts.most_common()],
                stems=tuple(stems[index] for index in stem_ids),
                is_complaint=is_complaint,
                clause_indices=np.unique(words.clause_indices[starts[is_evidence]]),
                review_count=review_count,
            )
        )
    return candidates


def _is_complaint(words: _Words, starts: np.ndarray, length: int, base_rate: float) -> bool:
    """Tests the phrase of `length` words that occurs at `starts`."""
    is_negative, lasts = words.is_negative[starts], starts + length - 1
    # Two pseudo-reviews at the base rate keep small counts from looking extreme.
    negative_count = _count_reviews(words, starts[is_negative]) + 2 * base_rate
    other_count = _count_reviews(words, starts[~is_negative]) + 2 * (1 - base_rate)
    odds_ratio = negative_count / other_count * (1 - base_rate) / base_rate
    indices = starts[0] + np.arange(length)
    specificity = words.specificities[indices[words.roles[indices] == Role.CONTENT]].max()
    is_focus = words.is_term[lasts] | words.is_last_content[lasts]
    return bool(
        odds_ratio >= _MIN_ODDS_RATIO
        and specificity >= _MIN_SPECIFICITY
        and is_focus.mean() >= _MIN_FOCUS_FRACTION
    )


def _is_product_name(words: _Words, starts: np.ndarray, text_count: int) -> bool:
    """The product is "this kettle", or a term that many reviews name, whatever their polarity."""
    if (words.roles[starts - 1] == Role.DEMONSTRATIVE).mean() > _MAX_DEMONSTRATIVE_FRACTION:
        return True
    fractions = [
        _count_reviews(words, starts[words.is_negative[starts] == is_negative]) / text_count
        for is_negative in (True, False)
    ]
    return sum(fractions) > _MAX_REVIEW_FRACTION and min(fractions) > _MAX_REVIEW_FRACTION / 5


def _count_reviews(words: _Words, indices: np.ndarray) -> int:
    return len(set(words.review_indices[indices].tolist()))


def _iter_occurrences(
    words: _Words, stem_count: int, min_count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the length and the first words of each well-formed phrase with enough evidence."""
    roles = np.append(words.roles, [Role.BOUNDARY] * _MAX_PHRASE_WORDS)
    clauses = np.append(words.clause_indices, [-1] * _MAX_PHRASE_WORDS)
    starts = np.flatnonzero(roles <= Role.NEGATION)
    keys = np.zeros(len(starts), np.int64)
    for offset in range(_MAX_PHRASE_WORDS):
        lasts = starts + offset
        is_extensible = (roles[lasts] <= Role.GENERIC) & (clauses[lasts] == clauses[starts])
        starts, lasts = starts[is_extensible], lasts[is_extensible]
        keys = keys[is_extensible] * stem_count + words.stem_ids[lasts]
        keys = np.unique(keys, return_inverse=True)[1]
        is_complete = roles[lasts] == Role.CONTENT
        is_evidence = is_complete & (words.is_negative[lasts] | words.ends_polar_term[lasts])
        is_frequent = np.bincount(keys, is_evidence)[keys] >= min_count
        rows = np.flatnonzero(is_complete & is_frequent)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        for group in np.split(starts[rows], np.flatnonzero(np.diff(keys[rows])) + 1):
            if len(group):
                yield offset + 1, group


def _describe_words(
    batch: OpinionBatch, vocabulary: Vocabulary, language: str
) -> tuple[_Words, list[str]]:
    """Returns the features of every word, and the stem that each stem id stands for."""
    tokenized, opinions = batch.tagged.tokenized, batch.opinions
    segmented = tokenized.segmented
    ids, spellings = factorize_items(tokenized.words.extract_strings(segmented.normalized_text))
    stems, stem_of_spelling = np.unique(_stem_words(spellings), return_inverse=True)
    stem_ids, listed_roles = stem_of_spelling[ids], _load_roles(language)
    roles = np.array([_get_role(stem, listed_roles) for stem in stems.tolist()])[stem_ids]
    roles[
        np.isin(tokenized.words.parts_of_speech, _FUNCTION_TAGS)
        & (roles == Role.CONTENT)
        & ~is_polar(tokenized.words.cues)
    ] = Role.GENERIC
    roles[tokenized.words.cues == Cue.NEGATION] = Role.NEGATION

    clause_indices = segmented.clause_spans[:, 0].searchsorted(tokenized.words.starts, "right") - 1
    review_indices = segmented.get_text_indices(tokenized.words.starts)
    clause_polarities = to_polarities(batch.clause_probabilities).argmax(axis=1)[clause_indices]
    text_polarities = to_polarities(batch.text_probabilities).argmax(axis=1)[review_indices]
    # A clause about an unknown defect is classified as neutral, so it takes its text's polarity.
    polarities = np.where(clause_polarities == NEUTRAL, text_polarities, clause_polarities)

    firsts = tokenized.word_of_token[opinions.token_starts]
    lasts = tokenized.word_of_token[opinions.token_ends - 1]

    def compute_word_mask(is_selected: np.ndarray) -> np.ndarray:
        edges = firsts[is_selected], lasts[is_selected] + 1
        opened, closed = (np.bincount(edge, minlength=len(ids) + 1) for edge in edges)
        return (opened - closed).cumsum()[:-1] > 0

    has_topic = opinions.topic_indices != NO_TOPIC
    content_indices = np.flatnonzero(roles == Role.CONTENT)
    is_last_content = np.zeros(len(ids), bool)
    is_last_content[content_indices] = np.diff(clause_indices[content_indices], append=-1) != 0
    roles[compute_word_mask(has_topic) | batch.is_heading[clause_indices]] = Role.BOUNDARY
    ends_polar_term = np.zeros(len(ids), bool)
    ends_polar_term[lasts[~has_topic & (batch.polarities.argmax(axis=1) != NEUTRAL)]] = True

    # The shipped vocabulary is in order of frequency, so Zipf's law gives a background rate.
    ranks = np.full(len(stems), _UNKNOWN_RANK)
    token_ids = vocabulary.encode_tokens(spellings)
    np.minimum.at(
        ranks, stem_of_spelling, np.where(token_ids == UNKNOWN_ID, _UNKNOWN_RANK, token_ids)
    )
    specificities = np.bincount(stem_ids) / len(ids) * ranks / _ZIPF_CONSTANT
    words = _Words(
        stem_ids=stem_ids,
        roles=roles,
        specificities=specificities[stem_ids],
        clause_indices=clause_indices,
        review_indices=review_indices,
        is_negative=polarities == NEGATIVE,
        is_term=compute_word_mask(~has_topic),
        ends_polar_term=ends_polar_term,
        is_last_content=is_last_content,
    )
    return words, stems.tolist()


def _get_role(stem: str, listed_roles: dict[str, Role]) -> Role:
    if stem == "-":
        return Role.GENERIC
    is_content = stem.isalpha() and not _QUANTITY.fullmatch(stem)
    return listed_roles.get(stem, Role.CONTENT if is_content else Role.BOUNDARY)


@functools.cache
def _load_roles(language: str) -> dict[str, Role]:
    """Returns the role of each stem that cannot be content."""
    sections, topics = load_generic_words(language), load_builtin_topics(language).entries
    words = itertools.chain(
        *sections.values(), *(group for topic in topics for group in topic.phrase_groups)
    )
    return {
        **dict.fromkeys(_stem_words(list(words)), Role.GENERIC),
        **dict.fromkeys(_stem_words(sections["demonstratives"]), Role.DEMONSTRATIVE),
    }


def _stem_words(words: list[str]) -> list[str]:
    stemmer = snowballstemmer.stemmer("english")
    return [stemmer.stemWord(word) if word.isascii() else word for word in words]
