"""Induces polar words from labelled texts, so that a new domain needs no list."""

from typing import NamedTuple

import numpy as np

from rhotl.lexicon.lists import Cue, Lexicon
from rhotl.lexicon.tagging import TaggedWords
from rhotl.text.segmentation import SegmentedTexts
from rhotl.text.tokenizers import PartOfSpeech
from rhotl.utils.iteration import factorize_items

_WORDS_PER_POLARITY = 300
_MIN_ODDS_RATIO = 5.0
_MIN_Z_SCORE = 2.5
_FUNCTION_WORDS = (PartOfSpeech.PRONOUN, PartOfSpeech.PREPOSITION, PartOfSpeech.AUXILIARY)


class InducedWord(NamedTuple):
    """A polar word, with the statistics that selected it."""

    word: str
    polarity: str  # "positive" or "negative"
    z_score: float
    text_count: int


def induce_polar_words(
    segmented: SegmentedTexts, words: TaggedWords, targets: np.ndarray
) -> list[InducedWord]:
    """Selects words by their log odds ratio between positive and negative texts.

    A word is counted once per text, and not after a negation in its clause.

    Args:
        segmented: The texts.
        words: Their tagged words.
        targets: Class probabilities, `[texts, classes]`, ordered from negative to positive.

    Returns:
        The words that pass both thresholds, by descending absolute z-score.
    """
    is_candidate = ~np.isin(words.parts_of_speech, _FUNCTION_WORDS) & ~_compute_negation_mask(
        segmented, words
    )
    is_candidate &= ~np.isin(words.cues, (Cue.NEGATION, Cue.SUPPOSITIVE, Cue.INTERROGATIVE))
    ids, distinct_words = factorize_items(words.extract_strings(segmented.normalized_text))
    text_indices = segmented.get_text_indices(words.starts)
    ids, rows = np.divmod(
        np.unique((ids * len(targets) + text_indices)[is_candidate]), len(targets)
    )

    polarity_scores = targets @ np.linspace(-1, 1, targets.shape[1])
    log_odds, variance = [], np.zeros(len(distinct_words))
    for weight in (polarity_scores.clip(min=0), (-polarity_scores).clip(min=0)):
        present = np.bincount(ids, weights=weight[rows], minlength=len(distinct_words)) + 0.5
        absent = weight.sum() + 1 - present
        log_odds.append(np.log(present / absent))
        variance += 1 / present + 1 / absent
    log_ratio = log_odds[0] - log_odds[1]
    z_scores = log_ratio / np.sqrt(variance)

    counts = np.bincount(ids, minlength=len(distinct_words)).tolist()
    is_significant = (abs(log_ratio) >= np.log(_MIN_ODDS_RATIO)) & (abs(z_scores) >= _MIN_Z_SCORE)
    induced = [
        InducedWord(word, "positive" if z_scores[i] > 0 else "negative", z_scores[i], counts[i])
        for i, word in enumerate(distinct_words)
        if is_significant[i] and counts[i] and any(map(str.isalpha, word))
    ]
    return sorted(induced, key=lambda entry: -abs(entry.z_score))


def merge_induced_words(lexicon: Lexicon, induced: list[InducedWord]) -> Lexicon:
    """Adds up to `_WORDS_PER_POLARITY` new words of each polarity to a lexicon.

    Args:
        lexicon: The lexicon, whose entries are kept.
        induced: The result of `induce_polar_words`.

    Returns:
        The extended lexicon.
    """
    known_words = set(lexicon.entries)
    for polarity in ("positive", "negative"):
        new_words = [
            e.word for e in induced if e.polarity == polarity and e.word not in known_words
        ]
        lexicon = lexicon.merge_words(dict.fromkeys(new_words[:_WORDS_PER_POLARITY], polarity))
    return lexicon


def _compute_negation_mask(segmented: SegmentedTexts, words: TaggedWords) -> np.ndarray:
    """Returns whether each word is, or follows, a negation in its clause."""
    last_negation = np.maximum.accumulate(np.where(words.cues == Cue.NEGATION, words.starts, -1))
    clause_starts = segmented.clause_spans[:, 0]
    clause_indices = np.searchsorted(clause_starts, words.starts, side="right") - 1
    return last_negation >= clause_starts[clause_indices]
