"""Aggregates explanations: clause polarity, flip statistics and notable reviews."""

import collections
import dataclasses
import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rhotl.classifier.base import Clause, Explanation, Word
from rhotl.config import NEUTRAL_BAND
from rhotl.tabular.labels import Label
from rhotl.text.normalization import get_normalized_deduplication_key, normalize_text

NEGATIVE, POSITIVE = "negative", "positive"

POLAR_CUE_NAMES = ("positive", "negative")

_MAX_CLAUSES = _MAX_WORDS = 10
_MAX_REVIEWS = 5


@dataclasses.dataclass(frozen=True)
class PolarityScale:
    """Maps ordered classes to two polarities. Each unordered class is its own polarity."""

    labels: Sequence[Label]
    ordered: bool

    @property
    def polarities(self) -> Sequence[Label]:
        return (NEGATIVE, POSITIVE) if self.ordered else self.labels

    def get_label_polarity(self, label: Label) -> Label | None:
        """Returns the polarity of `label`, or None for the middle class."""
        if not self.ordered:
            return label
        offset_from_middle = 2 * self.labels.index(label) + 1 - len(self.labels)
        return POSITIVE if offset_from_middle > 0 else NEGATIVE if offset_from_middle < 0 else None

    def get_clause_polarity(self, clause: Clause) -> Label | None:
        """Returns the polarity of `clause`, or None if its label or its score is neutral."""
        if self.ordered and NEUTRAL_BAND[0] < clause.score < NEUTRAL_BAND[1]:
            return None
        return self.get_label_polarity(clause.label)

    def get_clause_strength(self, clause: Clause) -> float:
        """Returns the strength of the polarity of `clause`, from 0 to 1."""
        return abs(2 * clause.score - 1) if self.ordered else clause.probabilities[clause.label]

    def compute_mixed_score(self, explanation: Explanation) -> float:
        """Measures how strongly a text mixes polarities.

        The score is a mean over clauses, since most long reviews have one opposing clause.

        Args:
            explanation: The text's explanation.

        Returns:
            The second strongest polarity's strength per clause; 0 if there is only one.
        """
        totals: dict[Label, float] = collections.defaultdict(float)
        for clause in explanation.clauses:
            if (polarity := self.get_clause_polarity(clause)) is not None:
                totals[polarity] += self.get_clause_strength(clause) / len(explanation.clauses)
        return sorted([0.0, 0.0, *totals.values()])[-2]


@dataclasses.dataclass
class FlipStatistics:
    """Statistics over all occurrences of one word under one cue."""

    word: str  # Normalized, as in a lexicon.
    cue: str
    occurrence_count: int = 0
    flip_count: int = 0
    total_probability: float = 0.0
    max_probability: float = -1.0
    example: str = ""  # The clause with the highest flip probability.

    @property
    def mean_probability(self) -> float:
        return self.total_probability / self.occurrence_count


class Review(NamedTuple):
    row_number: int  # One-based index in the input.
    explanation: Explanation
    confidence: float  # The probability of its label; 0 if it has none.
    mixed_score: float


class CommonClause(NamedTuple):
    text: str
    review_count: int


class Summary(NamedTuple):
    reviews: list[Review]
    label_counts: dict[Label, int]
    unlabelled: dict[str, int]  # By status.
    common_clauses: dict[Label, list[CommonClause]]  # By polarity.
    mixed_count: int
    most_mixed: list[Review]
    least_confident: list[Review]
    most_flipped: list[FlipStatistics]


def is_flipped(word: Word) -> bool:
    """Returns whether `word` is polar and its flip probability exceeds 0.5.

    The gates of other words mostly follow their neighbours, so they are not reported.
    """
    return word.cue in POLAR_CUE_NAMES and word.flip_probability > 0.5


def count_flips(explanations: Iterable[Explanation]) -> list[FlipStatistics]:
    """Aggregates flip probabilities by word and cue.

    Args:
        explanations: The explanations to aggregate.

    Returns:
        Statistics for each polar word that contains a letter, in order of first occurrence.
    """
    statistics: dict[tuple[str, str], FlipStatistics] = {}
    for explanation in explanations:
        normalized_text = normalize_text(explanation.text) if explanation.clauses else ""
        for clause in explanation.clauses:
            for word in (word for word in clause.words if word.cue in POLAR_CUE_NAMES):
                key = normalized_text[word.start : word.end], word.cue
                flips = statistics.get(key) or statistics.setdefault(key, FlipStatistics(*key))
                flips.occurrence_count += 1
                flips.flip_count += is_flipped(word)
                flips.total_probability += word.flip_probability
                if word.flip_probability > flips.max_probability:
                    flips.max_probability, flips.example = word.flip_probability, clause.text
    return [flips for flips in statistics.values() if any(map(str.isalpha, flips.word))]


def summarize_explanations(
    explanations: Mapping[int, Explanation], scale: PolarityScale
) -> Summary:
    """Aggregates explanations for the HTML report.

    Args:
        explanations: Each review's explanation, by row number.
        scale: Maps labels to polarities.

    Returns:
        Label counts, frequent clauses, notable reviews and flipped words.
    """
    reviews = [
        Review(
            row_number,
            explanation,
            max(explanation.probabilities.values(), default=0.0),
            scale.compute_mixed_score(explanation),
        )
        for row_number, explanation in explanations.items()
    ]
    labels = collections.Counter(explanation.label for explanation in explanations.values())
    statuses = collections.Counter(explanation.status for explanation in explanations.values())
    labelled = [review for review in reviews if review.explanation.status == "ok"]
    mixed = [review for review in labelled if review.mixed_score]
    return Summary(
        reviews=reviews,
        label_counts={label: labels[label] for label in scale.labels},
        unlabelled={status: count for status, count in statuses.items() if status != "ok"},
        common_clauses=_find_common_clauses(explanations.values(), scale),
        mixed_count=len(mixed),
        most_mixed=_take_distinct_reviews(sorted(mixed, key=lambda review: -review.mixed_score)),
        least_confident=_take_distinct_reviews(
            sorted(labelled, key=lambda review: review.confidence)
        ),
        most_flipped=heapq.nlargest(
            _MAX_WORDS,
            count_flips(explanations.values()),
            key=lambda flips: (flips.flip_count, flips.mean_probability),
        ),
    )


def _take_distinct_reviews(reviews: Sequence[Review]) -> list[Review]:
    distinct: dict[str, Review] = {}
    for review in reviews:
        distinct.setdefault(review.explanation.text, review)
    return list(distinct.values())[:_MAX_REVIEWS]


def _find_common_clauses(
    explanations: Iterable[Explanation], scale: PolarityScale
) -> dict[Label, list[CommonClause]]:
    """Ranks clauses by review count; ties are broken by strength."""
    counts: dict[Label, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    first_occurrences: dict[tuple[Label, str], tuple[float, str]] = {}
    for explanation in explanations:
        normalized_text = normalize_text(explanation.text) if explanation.clauses else ""
        polar_clauses = {
            (
                polarity,
                get_normalized_deduplication_key(normalized_text[clause.start : clause.end]),
            ): clause
            for clause in explanation.clauses
            if (polarity := scale.get_clause_polarity(clause)) is not None
        }
        for (polarity, key), clause in polar_clauses.items():
            if any(map(str.isalpha, key)):
                counts[polarity][key] += 1
                first_occurrences.setdefault(
                    (polarity, key), (scale.get_clause_strength(clause), clause.text)
                )

    def get_most_common(polarity: Label) -> list[CommonClause]:
        ranked = (
            (count, *first_occurrences[polarity, key]) for key, count in counts[polarity].items()
        )
        return [
            CommonClause(text, count) for count, _, text in heapq.nlargest(_MAX_CLAUSES, ranked)
        ]

    return {polarity: get_most_common(polarity) for polarity in scale.polarities}
