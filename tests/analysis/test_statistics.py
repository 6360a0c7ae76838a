import numpy as np
import pytest
from scipy import sparse, stats

from rhotl.analysis.statistics import estimate_rating_costs, find_excesses


def find_in_segments(counts, sizes):
    column = np.concatenate([np.arange(n) < k for k, n in zip(counts, sizes, strict=True)])
    segment_ids = np.repeat(np.arange(len(sizes)), sizes)
    indicators = sparse.csr_array(column[:, None].astype(np.int32))
    return find_excesses(indicators, segment_ids, [np.zeros_like(segment_ids)])


def test_p_value_matches_corrected_fisher_test():
    (excess,) = find_in_segments([30, 10, 12], [100, 150, 150])
    expected = stats.fisher_exact([[30, 70], [22, 278]], alternative="greater").pvalue
    assert excess[:5] == (0, 0, 30, 100, 22 / 300)
    assert excess.p_value == pytest.approx(3 * expected)


def test_negligible_difference_is_not_significant():
    assert stats.fisher_exact([[11_000, 89_000], [10_000, 90_000]]).pvalue < 1e-10
    assert find_in_segments([11_000, 10_000], [100_000, 100_000]) == []


def test_false_positive_rate():
    generator = np.random.default_rng(0)
    rates = np.geomspace(0.005, 0.4, 30)
    indicators = sparse.csr_array((generator.random((2_000, 30)) < rates).astype(np.int32))
    single_stratum = np.zeros(2_000, int)
    false_positive_count = sum(
        bool(find_excesses(indicators, generator.integers(20, size=2_000), [single_stratum]))
        for _ in range(200)
    )
    assert false_positive_count <= 4


def test_rating_costs_match_dense_reference():
    generator = np.random.default_rng(0)
    features = generator.random((500, 2)) < 0.2
    features[:, 1] |= features[:, 0] & (generator.random(500) < 0.8)  # Correlated, with no effect.
    ratings = 5 - 2 * features[:, 0] + generator.normal(0, 0.2, 500)
    ratings[::10] = np.nan
    costs, margins = estimate_rating_costs(sparse.csr_array(features.astype(np.int32)), ratings)
    design = np.c_[features, np.ones(500)][~np.isnan(ratings)]
    targets = ratings[~np.isnan(ratings)]
    coefficients = np.linalg.lstsq(design, targets)[0]
    influence = np.linalg.pinv(design) * (targets - design @ coefficients)
    errors = np.sqrt((influence**2).sum(axis=1) * 450 / 447)
    np.testing.assert_allclose(costs, -coefficients[:2])
    np.testing.assert_allclose(margins, stats.t.ppf(0.975, 447) * errors[:2])
    np.testing.assert_allclose(costs, [2, 0], atol=0.2)


def test_rare_or_collinear_feature_has_no_cost():
    index = np.arange(100)
    features = np.stack([index < 30, index < 30, index > 95, index % 2 == 0], axis=1)
    costs, _ = estimate_rating_costs(sparse.csr_array(features.astype(np.int32)), index % 5 + 1.0)
    assert np.isnan(costs).tolist() == [True, True, True, False]
