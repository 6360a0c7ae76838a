"""Significance tests and the rating regression, on a sparse matrix of indicators.

`indicators` has one row per review and one column per feature, such as "complains about delivery".
A segment is a set of reviews; `segment_ids` gives each review's segment, or -1 for none.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

FAMILY_WISE_ERROR_RATE = 0.01
MIN_ODDS_RATIO = 1.5  # In a large file, even a negligible difference is significant.
MIN_REVIEW_COUNT = 5
MIN_RATED_REVIEWS = 10


class Excess(NamedTuple):
    """A feature that is significantly more frequent in a segment than in its baseline."""

    segment_id: int
    feature_id: int
    review_count: int
    segment_size: int
    baseline_fraction: float
    p_value: float


def make_membership_matrix(segment_ids: np.ndarray) -> sparse.csr_array:
    """One-hot encodes the segment of each review.

    Args:
        segment_ids: `[reviews]`; negative for a review in no segment.

    Returns:
        int32 `[segments, reviews]`.
    """
    reviews = np.flatnonzero(segment_ids >= 0)
    return sparse.csr_array(
        (np.ones(len(reviews), np.int32), (segment_ids[reviews], reviews)),
        shape=(segment_ids.max() + 1, len(segment_ids)),
    )


def count_by_segment(
    indicators: sparse.csr_array, segment_ids: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Counts the reviews that have each feature, by segment.

    Args:
        indicators: Zeros and ones, of shape (reviews, features).
        segment_ids: Shape (reviews,).

    Returns:
        Counts of shape (segments, features), and the size of each segment.
    """
    membership = make_membership_matrix(segment_ids)
    return membership @ indicators, membership.sum(axis=1).astype(np.int64)


def find_excesses(
    indicators: sparse.csr_array,
    segment_ids: np.ndarray,
    strata: list[np.ndarray],
    family_count: int = 1,
) -> list[Excess]:
    """Runs a one-sided Fisher exact test on each segment and feature, with Bonferroni correction.

    Args:
        indicators: Zeros and ones, of shape (reviews, features).
        segment_ids: Shape (reviews,).
        strata: Partitions of the reviews, each of shape (reviews,) and coarser than the segments.
            A segment must exceed the rest of its stratum in every partition. Reviews with no
            segment are in no baseline. The first partition gives `baseline_fraction`.
        family_count: The number of calls that share `FAMILY_WISE_ERROR_RATE`.

    Returns:
        The significant pairs of a segment and a feature.
    """
    has_segment = segment_ids >= 0
    count_matrix, sizes = count_by_segment(indicators, segment_ids)
    # Smaller segments and rarer features can never be reported, so they are not tests.
    test_count = np.sum(sizes >= MIN_REVIEW_COUNT) * np.sum(
        count_matrix.sum(axis=0) >= MIN_REVIEW_COUNT
    )
    entries = count_matrix.tocoo()
    is_candidate = entries.data >= MIN_REVIEW_COUNT
    if not is_candidate.any():
        return []
    segments, features = entries.row[is_candidate], entries.col[is_candidate]
    counts = entries.data[is_candidate].astype(np.int64)
    p_values, baselines = np.zeros(len(counts)), []
    for stratum_ids in strata:
        stratum_counts, stratum_sizes = count_by_segment(
            indicators, np.where(has_segment, stratum_ids, -1)
        )
        stratum_of_segment = np.zeros(len(sizes), np.int64)
        stratum_of_segment[segment_ids[has_segment]] = stratum_ids[has_segment]
        parents = stratum_of_segment[segments]
        other_counts = stratum_counts[parents, features] - counts
        other_sizes = stratum_sizes[parents] - sizes[segments]
        p_values = np.maximum(
            p_values, _compute_p_values(counts, sizes[segments], other_counts, other_sizes)
        )
        baselines.append(other_counts / np.maximum(other_sizes, 1))
    p_values *= test_count * family_count
    return [
        Excess(
            int(segments[index]),
            int(features[index]),
            int(counts[index]),
            int(sizes[segments[index]]),
            float(baselines[0][index]),
            float(p_values[index]),
        )
        for index in np.flatnonzero(p_values <= FAMILY_WISE_ERROR_RATE)
    ]


def _compute_p_values(
    counts: np.ndarray, sizes: np.ndarray, other_counts: np.ndarray, other_sizes: np.ndarray
) -> np.ndarray:
    """Returns one-sided Fisher p-values, or 1 where the odds ratio is below `MIN_ODDS_RATIO`."""
    is_large = counts * (other_sizes - other_counts) > MIN_ODDS_RATIO * other_counts * (
        sizes - counts
    )
    p_values = np.ones(len(counts))
    p_values[is_large] = stats.hypergeom.sf(
        *(x[is_large] for x in (counts - 1, sizes + other_sizes, counts + other_counts, sizes))
    )
    return p_values


def estimate_rating_costs(
    indicators: sparse.csr_array, ratings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regresses the ratings on all features at once, since complaints occur together.

    Args:
        indicators: Zeros and ones, of shape (reviews, features).
        ratings: Shape (reviews,); NaN where a review has none.

    Returns:
        The negated least-squares coefficients, and the half-widths of their 95% confidence
        intervals (HC1 standard errors); both of shape (features,). They are NaN for a feature in
        fewer than `MIN_RATED_REVIEWS` rated reviews, or one that is collinear with others.
    """
    is_rated = ~np.isnan(ratings)
    rated, targets = indicators[is_rated], ratings[is_rated]
    costs, margins = np.full((2, indicators.shape[1]), np.nan)
    used = np.flatnonzero(rated.sum(axis=0) >= MIN_RATED_REVIEWS)
    degrees_of_freedom = len(targets) - len(used) - 1
    if not len(used) or degrees_of_freedom < MIN_RATED_REVIEWS:
        return costs, margins
    intercept = sparse.csr_array(np.ones((len(targets), 1)))
    design = sparse.hstack([rated[:, used], intercept], format="csr", dtype=float)
    gram = (design.T @ design).toarray()
    inverse = np.linalg.pinv(gram, rtol=1e-10, hermitian=True)
    coefficients = inverse @ (design.T @ targets)
    scores = design.multiply((targets - design @ coefficients)[:, None]).tocsr()
    covariance = inverse @ (scores.T @ scores).toarray() @ inverse
    variances = np.diag(covariance).clip(0) * len(targets) / degrees_of_freedom
    is_identified = np.isclose(np.diag(inverse @ gram), 1)[:-1]
    costs[used[is_identified]] = -coefficients[:-1][is_identified]
    quantile = stats.t.ppf(0.975, degrees_of_freedom)
    margins[used[is_identified]] = quantile * np.sqrt(variances[:-1][is_identified])
    return costs, margins
