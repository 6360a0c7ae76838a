"""Aggregates the opinions of all reviews by topic, group and period."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rhotl.analysis.dates import choose_period_unit, format_period, get_period_numbers
from rhotl.analysis.metadata import Metadata
from rhotl.analysis.opinions import (
    NEGATIVE_REVIEW_ID,
    POSITIVE_REVIEW_ID,
    Feature,
    OpinionIndex,
    Review,
)
from rhotl.analysis.results import Analysis, Difference, Polarity, Segment, TopicSummary
from rhotl.analysis.sampling import sample_reviews, select_quotes
from rhotl.analysis.statistics import (
    count_by_segment,
    estimate_rating_costs,
    find_excesses,
    make_membership_matrix,
)

MAX_DISPLAYED_GROUPS = 20

_TERM_COUNT = 5
_QUOTE_PUNCTUATION = " ,;:，。；：、"
_FEATURE_SAMPLE_WEIGHT = 20.0  # Quotes and differences need more reviews than a table cell does.
_MAX_SAMPLED_DIFFERENCES = 100


@dataclasses.dataclass(frozen=True)
class Partition:
    """Assigns each input row to one of `names`, or to none with the id -1."""

    names: Sequence[str]
    ids: np.ndarray

    def get_name(self, row_index: int) -> str | None:
        return self.names[self.ids[row_index]] if self.ids[row_index] >= 0 else None


class Report(NamedTuple):
    """An analysis, with the per-review data that the output files need."""

    analysis: Analysis
    sample: list[Review]
    groups: Partition
    periods: Partition  # Consecutive, so it includes periods without reviews.
    ratings: np.ndarray


def aggregate_opinions(
    index: OpinionIndex, metadata: Metadata, source: str, period_unit: str | None
) -> Report:
    """Computes every figure of the report.

    Args:
        index: The opinions of each review.
        metadata: The group, date and rating of each row.
        source: The name of the input.
        period_unit: The length of a period, or None to choose it from the dates.

    Returns:
        The analysis, with a sample of its reviews.
    """
    rows, indicators = index.row_indices, index.indicators
    groups = Partition(metadata.group_names, metadata.group_ids)
    periods, period_unit = _assign_periods(metadata.dates, period_unit)
    ratings = metadata.ratings[rows]
    group_segments = _summarize_segments(index, groups, ratings)
    group_segments.sort(key=lambda segment: -segment.review_count)
    differences = sorted(
        _find_differences(index, groups, periods),
        key=lambda each: (each.p_value, -each.review_count),
    )
    strata = _iter_sample_strata(index, groups, periods, group_segments, differences)
    sample = list(index.iter_reviews(sample_reviews(index.text_lengths, strata)))
    topics = _summarize_topics(index, ratings, sample)
    negative_count, positive_count = (
        int(indicators[:, [feature_id]].sum())
        for feature_id in (NEGATIVE_REVIEW_ID, POSITIVE_REVIEW_ID)
    )
    skipped_counts = {**index.status_counts, "duplicate": int(metadata.is_duplicate.sum())}
    analysis = Analysis(
        source=source,
        language=index.language,
        row_count=len(metadata.is_duplicate),
        review_count=len(rows),
        skipped_counts={key: n for key, n in skipped_counts.items() if n and key != "ok"},
        polarity_counts={
            "negative": negative_count,
            "neutral": len(rows) - negative_count - positive_count,
            "positive": positive_count,
        },
        mean_rating=_compute_mean_ratings(sparse.csr_array(np.ones((1, len(rows)))), ratings)[0],
        group_column=metadata.group_column,
        date_column=metadata.date_column,
        rating_column=metadata.rating_column,
        period_unit=period_unit,
        complaints=[topic for topic in topics if topic.polarity == "negative"],
        praise=[topic for topic in topics if topic.polarity == "positive"],
        groups=group_segments,
        periods=_summarize_segments(index, periods, ratings),
        differences=differences,
    )
    return Report(analysis, sample, groups, periods, metadata.ratings)


def select_displayed_groups(
    groups: Sequence[Segment], differences: Sequence[Difference]
) -> list[Segment]:
    """Returns the largest groups, and as many others with the most significant differences."""
    significant = dict.fromkeys(each.group for each in differences if each.group is not None)
    significant_names = set(list(significant)[:MAX_DISPLAYED_GROUPS])
    return [
        group
        for rank, group in enumerate(groups)
        if rank < MAX_DISPLAYED_GROUPS or group.name in significant_names
    ]


def _assign_periods(dates: np.ndarray, unit: str | None) -> tuple[Partition, str | None]:
    has_date, ids = ~np.isnat(dates), np.full(len(dates), -1)
    if not has_date.any():
        return Partition([], ids), None
    unit = unit or choose_period_unit(dates[has_date])
    numbers = get_period_numbers(dates[has_date], unit)
    ids[has_date] = numbers - numbers.min()
    names = [format_period(number, unit) for number in range(numbers.min(), numbers.max() + 1)]
    return Partition(names, ids), unit


def _compute_mean_ratings(membership: sparse.sparray, ratings: np.ndarray) -> list[float | None]:
    """Returns the mean rating of each row of `membership`, which has one column per review."""
    totals, counts = membership @ np.nan_to_num(ratings), membership @ np.isfinite(ratings)
    return [float(t / n) if n else None for t, n in zip(totals, counts, strict=True)]


def _summarize_segments(
    index: OpinionIndex, partition: Partition, ratings: np.ndarray
) -> list[Segment]:
    segment_ids = partition.ids[index.row_indices]
    membership = make_membership_matrix(segment_ids)
    counts, sizes = count_by_segment(index.indicators, segment_ids)
    mean_ratings = _compute_mean_ratings(membership, ratings)
    segments = []
    for segment_id in np.flatnonzero(sizes).tolist():
        entries = slice(*counts.indptr[segment_id : segment_id + 2])
        by_polarity: dict[Polarity, dict] = {"negative": {}, "positive": {}}
        pairs = zip(counts.data[entries].tolist(), counts.indices[entries].tolist(), strict=True)
        for count, feature_id in sorted(pairs, reverse=True):
            topic, polarity = index.features[feature_id]
            by_polarity[polarity][topic] = count
        segments.append(
            Segment(
                name=partition.names[segment_id],
                review_count=int(sizes[segment_id]),
                negative_count=by_polarity["negative"].pop(None, 0),
                positive_count=by_polarity["positive"].pop(None, 0),
                mean_rating=mean_ratings[segment_id],
                complaints=by_polarity["negative"],
                praise=by_polarity["positive"],
            )
        )
    return segments


def _summarize_topics(
    index: OpinionIndex, ratings: np.ndarray, sample: Sequence[Review]
) -> list[TopicSummary]:
    counts = index.indicators.sum(axis=0)
    mean_ratings = _compute_mean_ratings(index.indicators.T, ratings)
    is_complaint = np.array([bool(f.topic) and f.polarity == "negative" for f in index.features])
    costs, margins = estimate_rating_costs(_mask_features(index.indicators, is_complaint), ratings)
    confidences = _collect_quote_candidates(sample)
    summaries = [
        TopicSummary(
            topic=feature.topic,
            polarity=feature.polarity,
            review_count=int(counts[feature_id]),
            fraction=float(counts[feature_id] / len(ratings)),
            terms=[term for term, _ in index.term_counts[feature].most_common(_TERM_COUNT)],
            quotes=select_quotes(confidences[feature]),
            mean_rating=mean_ratings[feature_id],
            rating_cost=None if np.isnan(costs[feature_id]) else float(costs[feature_id]),
            rating_cost_margin=None if np.isnan(costs[feature_id]) else float(margins[feature_id]),
        )
        for feature_id, feature in enumerate(index.features)
        if feature.topic is not None
    ]
    return sorted(summaries, key=lambda summary: (-summary.review_count, summary.topic))


def _collect_quote_candidates(sample: Sequence[Review]) -> dict[Feature, dict[str, float]]:
    """Returns each feature's clauses, with the confidence that each one illustrates it."""
    confidences: dict[Feature, dict[str, float]] = collections.defaultdict(dict)
    for review in sample:
        topics_by_clause = collections.defaultdict(set)
        for opinion in review.opinions:
            topics_by_clause[opinion.clause_start].add(opinion.topic)
        for opinion in review.opinions:
            clause = " ".join(opinion.get_clause(review.text).split()).strip(_QUOTE_PUNCTUATION)
            # An opinion is more often a model error if it contradicts its review, or if its
            # clause has other topics.
            conflict_count = len(topics_by_clause[opinion.clause_start] - {None, opinion.topic})
            conflict_count += opinion.polarity != review.polarity
            feature = Feature(opinion.topic, opinion.polarity)
            confidences[feature].setdefault(
                clause, abs(2 * opinion.score - 1) / (1 + conflict_count)
            )
    return confidences


def _mask_features(indicators: sparse.csr_array, mask: np.ndarray) -> sparse.csr_array:
    """Zeroes the columns where `mask` is False, so feature ids stay valid."""
    return (indicators @ sparse.diags_array(mask, dtype=np.int32)).tocsr()


def _find_differences(
    index: OpinionIndex, groups: Partition, periods: Partition
) -> Iterator[Difference]:
    """Tests complaints by group, by period and by both, and praise by group."""
    group_ids, period_ids = groups.ids[index.row_indices], periods.ids[index.row_indices]
    is_negative = np.array([feature.polarity == "negative" for feature in index.features])
    has_topic = np.array([feature.topic is not None for feature in index.features])
    single_stratum = np.zeros(len(group_ids), int)
    families = []
    if groups.names[1:]:
        families.append((group_ids, [single_stratum], is_negative | has_topic, True, False))
    if periods.names[1:]:
        families.append((period_ids, [single_stratum], is_negative, False, True))
    if len(families) == 2:
        has_both, cell_ids = (group_ids >= 0) & (period_ids >= 0), np.full(len(group_ids), -1)
        cell_keys = group_ids.astype(np.int64) * len(periods.names) + period_ids
        cell_ids[has_both] = np.unique(cell_keys[has_both], return_inverse=True)[1]
        families.append((cell_ids, [group_ids, period_ids], is_negative, True, True))
    for segment_ids, strata, is_tested, has_group, has_period in families:
        has_segment = segment_ids >= 0
        example_rows = np.zeros(segment_ids.max() + 1, int)
        example_rows[segment_ids[has_segment]] = index.row_indices[has_segment]
        tested = _mask_features(index.indicators, is_tested)
        for excess in find_excesses(tested, segment_ids, strata, len(families)):
            topic, polarity = index.features[excess.feature_id]
            row_index = example_rows[excess.segment_id]
            yield Difference(
                topic=topic,
                polarity=polarity,
                group=groups.get_name(row_index) if has_group else None,
                period=periods.get_name(row_index) if has_period else None,
                review_count=excess.review_count,
                segment_size=excess.segment_size,
                fraction=excess.review_count / excess.segment_size,
                baseline_fraction=excess.baseline_fraction,
                p_value=excess.p_value,
            )


def _iter_sample_strata(
    index: OpinionIndex,
    groups: Partition,
    periods: Partition,
    group_segments: Sequence[Segment],
    differences: Sequence[Difference],
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yields one stratum for each figure of the HTML report that links to its reviews."""
    entries = index.indicators.tocoo()
    reviews, feature_ids = entries.row, entries.col.astype(np.int64)
    group_ids, period_ids = (each.ids[index.row_indices[reviews]] for each in (groups, periods))
    id_by_group = {name: group_id for group_id, name in enumerate(groups.names)}
    yield reviews, feature_ids, _FEATURE_SAMPLE_WEIGHT
    displayed = [id_by_group[g.name] for g in select_displayed_groups(group_segments, differences)]
    is_negative = np.array([feature.polarity == "negative" for feature in index.features])
    for segment_ids, mask in (
        (group_ids, np.isin(group_ids, displayed)),
        (period_ids, (period_ids >= 0) & is_negative[feature_ids]),
    ):
        yield reviews[mask], (feature_ids + len(index.features) * segment_ids)[mask], 1.0
    for difference in differences[:_MAX_SAMPLED_DIFFERENCES]:
        mask = feature_ids == index.features.index(Feature(difference.topic, difference.polarity))
        if difference.group is not None:
            mask &= group_ids == id_by_group[difference.group]
        if difference.period is not None:
            mask &= period_ids == periods.names.index(difference.period)
        yield reviews[mask], feature_ids[mask], _FEATURE_SAMPLE_WEIGHT
