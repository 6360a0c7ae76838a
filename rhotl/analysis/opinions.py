"""The second pass over the input: runs the model, and spools each review's opinions to a file.

Memory holds only a few integers for each review, and no text.
"""

import array
import collections
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple, cast

import numpy as np
from scipy import sparse

from rhotl.analysis.results import Polarity
from rhotl.aspects import Aspect, ReviewAspects
from rhotl.classifier.table_prediction import check_any_labelled
from rhotl.config import NEUTRAL_BAND
from rhotl.reporting.summary import PolarityScale
from rhotl.tabular.labels import Label
from rhotl.utils.iteration import iter_chunks

_CHUNK_CHARACTERS = 500_000
_ROW_OVERHEAD = 50
_SCORE_DECIMALS = 4


class Feature(NamedTuple):
    """An opinion that a review may hold. With no topic, it is the review's overall polarity."""

    topic: str | None
    polarity: Polarity


NEGATIVE_REVIEW_ID, POSITIVE_REVIEW_ID = 0, 1


class Opinion(NamedTuple):
    """Offsets index the review's text. An implicit aspect has no term offsets."""

    topic: str | None
    polarity: Polarity
    score: float
    clause_start: int
    clause_end: int
    term_start: int | None
    term_end: int | None

    def get_term(self, text: str) -> str | None:
        return None if self.term_start is None else text[self.term_start : self.term_end]

    def get_clause(self, text: str) -> str:
        return text[self.clause_start : self.clause_end]


class Review(NamedTuple):
    row_index: int
    text: str
    polarity: Polarity
    opinions: list[Opinion]


@dataclasses.dataclass(frozen=True)
class OpinionIndex:
    """Which review holds which opinion. Only rows that got a label are reviews."""

    features: list[Feature]
    indicators: sparse.csr_array  # Zeros and ones, of shape (reviews, features).
    row_indices: np.ndarray  # Shape (reviews,).
    text_lengths: np.ndarray  # Shape (reviews,).
    term_counts: dict[Feature, collections.Counter[str]]
    status_counts: collections.Counter[str]
    opinion_count: int
    language: str
    spool: IO[str]

    def iter_reviews(self, review_indices: np.ndarray | None = None) -> Iterator[Review]:
        """Yields the reviews at `review_indices`, by default all, in input order."""
        is_selected = np.zeros(len(self.row_indices), bool)
        is_selected[slice(None) if review_indices is None else review_indices] = True
        self.spool.seek(0)
        for line in itertools.compress(self.spool, is_selected):
            row_index, text, polarity, opinions = json.loads(line)
            yield Review(row_index, text, polarity, list(map(Opinion._make, opinions)))


def index_opinions(
    indexed_texts: Iterable[tuple[int, str]],
    extract: Callable[[list[str]], list[ReviewAspects]],
    scale: PolarityScale,
    spool: IO[str],
    on_progress: Callable[[int], None],
) -> OpinionIndex:
    """Extracts the opinions of every text, a chunk at a time.

    Args:
        indexed_texts: Pairs of a row index and a text, in input order.
        extract: Returns the aspects of each text of a chunk.
        scale: The order of the model's labels.
        spool: An empty temporary file, which must stay open while the result is in use.
        on_progress: Called after each chunk with the number of rows read.

    Returns:
        The index, which reads its reviews from `spool`.

    Raises:
        RhotlError: No text got a label.
    """
    feature_ids = {
        Feature(None, "negative"): NEGATIVE_REVIEW_ID,
        Feature(None, "positive"): POSITIVE_REVIEW_ID,
    }
    row_indices, text_lengths, columns = array.array("i"), array.array("i"), array.array("i")
    offsets = array.array("i", [0])
    term_counts: dict[Feature, collections.Counter[str]] = collections.defaultdict(
        collections.Counter
    )
    status_counts: collections.Counter[str] = collections.Counter()
    language_counts: collections.Counter[str | None] = collections.Counter()
    opinion_count = 0
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    chunks = iter_chunks(indexed_texts, _CHUNK_CHARACTERS, lambda pair: len(pair[1]), _ROW_OVERHEAD)
    for chunk in chunks:
        results = extract([text for _, text in chunk])
        for (row_index, text), result in zip(chunk, results, strict=True):
            status_counts[result.status] += 1
            if result.label is None:
                continue
            language_counts[result.language] += 1
            review = _make_review(row_index, text, result, result.label, scale)
            spool.write(encode(review) + "\n")
            opinion_count += len(review.opinions)
            terms = _collect_terms(review)
            for feature, feature_terms in terms.items():
                columns.append(feature_ids.setdefault(feature, len(feature_ids)))
                term_counts[feature].update(feature_terms)
            offsets.append(len(columns))
            row_indices.append(row_index)
            text_lengths.append(len(text))
        on_progress(chunk[-1][0] + 1)
    check_any_labelled(status_counts)
    return OpinionIndex(
        features=list(feature_ids),
        indicators=sparse.csr_array(
            (np.ones(len(columns), np.int32), np.array(columns), np.array(offsets)),
            shape=(len(row_indices), len(feature_ids)),
        ),
        row_indices=np.array(row_indices),
        text_lengths=np.array(text_lengths),
        term_counts=term_counts,
        status_counts=status_counts,
        opinion_count=opinion_count,
        language="zh" if language_counts["zh"] > language_counts["en"] else "en",
        spool=spool,
    )


def _make_review(
    row_index: int, text: str, result: ReviewAspects, label: Label, scale: PolarityScale
) -> Review:
    opinions = [
        Opinion(
            aspect.topic,
            _get_aspect_polarity(aspect, scale),
            round(aspect.score, _SCORE_DECIMALS),
            aspect.clause_start,
            aspect.clause_end,
            aspect.start,
            aspect.end,
        )
        for aspect in result.aspects
    ]
    return Review(row_index, text, _get_label_polarity(label, scale), opinions)


def _get_label_polarity(label: Label, scale: PolarityScale) -> Polarity:
    return cast(Polarity, scale.get_label_polarity(label) or "neutral")


def _get_aspect_polarity(aspect: Aspect, scale: PolarityScale) -> Polarity:
    """A model with no middle class expresses "neutral" only through the score."""
    if len(scale.labels) % 2 == 0 and NEUTRAL_BAND[0] < aspect.score < NEUTRAL_BAND[1]:
        return "neutral"
    return _get_label_polarity(aspect.label, scale)


def _collect_terms(review: Review) -> dict[Feature, list[str]]:
    """Returns each feature of `review` once, with its distinct terms."""
    terms: dict[Feature, list[str]] = {}
    if review.polarity != "neutral":
        terms[Feature(None, review.polarity)] = []
    for opinion in review.opinions:
        if opinion.topic is not None and opinion.polarity != "neutral":
            known = terms.setdefault(Feature(opinion.topic, opinion.polarity), [])
            if (term := (opinion.get_term(review.text) or "").lower()) and term not in known:
                known.append(term)
    return terms
