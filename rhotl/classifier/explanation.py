"""Maps the two-level network's attention, gates and clause scores to spans of the texts."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rhotl.classifier.base import Clause, Explanation, Word
from rhotl.inference import BatchResults, ScoredTexts
from rhotl.lexicon.lists import Cue
from rhotl.models.base import NetworkOutputs
from rhotl.tabular.labels import Label
from rhotl.text.tokenizers import PartOfSpeech

_CUE_NAMES = [cue.name.lower() for cue in Cue]
_PART_OF_SPEECH_NAMES = [tag.name.lower() for tag in PartOfSpeech]


def build_explanations(
    texts: Sequence[str], scored: ScoredTexts, labels: Sequence[Label], ordered: bool
) -> list[Explanation]:
    """Builds the explanation of each text.

    Args:
        texts: The raw texts that were featurized.
        scored: The model's outputs for them.
        labels: The model's classes.
        ordered: Whether `labels` runs from most negative to most positive.

    Returns:
        One explanation for each text, with the status "ok" or "unknown".
    """
    clauses = _build_clauses(texts, scored, labels, ordered)
    classes = scored.text_probabilities.argmax(axis=1).tolist()
    offsets = scored.encoded.text_offsets.tolist()

    def build_explanation(row: int, probabilities: list[float]) -> Explanation:
        if math.isnan(probabilities[0]):
            return Explanation(texts[row], "unknown")
        by_label = dict(zip(labels, probabilities, strict=True))
        text_clauses = clauses[offsets[row] : offsets[row + 1]]
        return Explanation(texts[row], "ok", labels[classes[row]], by_label, text_clauses)

    return [build_explanation(*row) for row in enumerate(scored.text_probabilities.tolist())]


def gather_clause_values(
    results: BatchResults, select: Callable[[NetworkOutputs], object], shape: tuple[int, ...]
) -> np.ndarray:
    """Unpacks one clause-level output from all batches.

    Args:
        results: The packing plan and outputs of each batch.
        select: Returns an array `[time, rows, ...]` from the outputs of a batch.
        shape: `(clauses, ...)`, the shape of the result.

    Returns:
        The values in the order of the clauses.
    """
    values = np.zeros(shape)
    for plan, outputs in results:
        packed = np.asarray(select(outputs)).reshape(-1, *shape[1:])
        values[plan.clause_indices] = packed[plan.clause_positions]
    return values


def _build_clauses(
    texts: Sequence[str], scored: ScoredTexts, labels: Sequence[Label], ordered: bool
) -> list[Clause]:
    segmented, probabilities = scored.tokenized.segmented, scored.clause_probabilities
    rows, spans = segmented.locate_spans(segmented.clause_spans)
    if ordered:
        scores = probabilities @ np.linspace(0, 1, len(labels))
    else:
        scores = probabilities[np.arange(len(rows)), scored.text_probabilities.argmax(axis=1)[rows]]
    weights = gather_clause_values(scored.results, lambda each: each.clause_weights, rows.shape)
    words = _build_words(texts, scored)
    word_ranges = np.searchsorted(scored.tokenized.words.starts, segmented.clause_spans)
    columns = (
        *_make_span_columns(texts, rows, spans),
        [labels[index] for index in probabilities.argmax(axis=1).tolist()],
        [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()],
        scores.tolist(),
        weights.tolist(),
        [words[start:end] for start, end in word_ranges.tolist()],
    )
    return list(map(Clause, *columns))


def _build_words(texts: Sequence[str], scored: ScoredTexts) -> list[Word]:
    """A word's attention is the sum over its tokens, and its flip probability their mean."""
    tokenized, words = scored.tokenized, scored.tokenized.words
    attention, flips = np.zeros((2, len(tokenized.token_starts)))
    for plan, outputs in scored.results:
        weights = np.asarray(outputs.token_weights).ravel()
        attention[plan.token_indices] = weights[plan.token_positions]
        if outputs.keep_logits is not None:
            keep_logits = np.ravel(outputs.keep_logits)[plan.token_positions]
            flips[plan.token_indices] = (1 - np.tanh(keep_logits / 2)) / 2
    rows, spans = tokenized.segmented.locate_spans(np.stack([words.starts, words.ends], axis=1))
    word_of_token = tokenized.word_of_token
    columns = (
        *_make_span_columns(texts, rows, spans),
        [_CUE_NAMES[cue] for cue in words.cues.tolist()],
        [_PART_OF_SPEECH_NAMES[tag] for tag in words.parts_of_speech.tolist()],
        np.bincount(word_of_token, attention).tolist(),
        (np.bincount(word_of_token, flips) / np.bincount(word_of_token)).tolist(),
    )
    return list(map(Word, *columns))


def _make_span_columns(
    texts: Sequence[str], rows: np.ndarray, spans: np.ndarray
) -> tuple[list[str], list[int], list[int]]:
    """Returns the `text`, `start` and `end` of each span."""
    starts, ends = spans.T.tolist()
    locations = zip(rows.tolist(), starts, ends, strict=True)
    return [texts[row][start:end] for row, start, end in locations], starts, ends
