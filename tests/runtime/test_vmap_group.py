import jax
import numpy as np
import pytest

from rhotl.config import make_config
from rhotl.datasets.builtin import load_dataset
from rhotl.runtime.vmap_group import run_vmapped
from rhotl.training.fit import fit_classifier


def test_members_get_independent_results():
    traced = []

    def double_values(values):
        traced.append(values.shape)
        return 2 * values

    def run_member(item, vmap_group):
        values, steps = item
        for _ in range(steps):
            values = vmap_group.call(double_values, values)
        return values[0].item()

    items = [(np.ones(2), 1), (np.full(2, 3.0), 3), (np.ones(5), 2), (np.ones(0), 0)]
    *results, failed = run_vmapped(run_member, items)
    assert [result.result(60) for result in results] == [2, 24, 4]
    assert sorted(traced) == [(2,), (5,)]
    with pytest.raises(IndexError):
        failed.result(60)


def test_vmapped_training_matches_sequential(caplog):
    sample = load_dataset("sample")

    def run_member(seed, vmap_group=None):
        sizes = {"hidden_size": 4, "embedding_size": 4, "epochs": 1 + seed, "pretrain": False}
        config = make_config(seed=seed, **sizes)
        fitted = fit_classifier(sample, config, bucket_shapes=True, vmap_group=vmap_group)
        return fitted.classifier.predict_proba(sample.test.texts)

    with jax.log_compiles():
        sequential = [run_member(seed) for seed in range(3)]
    assert caplog.text.count("Compiling jit(train_steps)") == 1
    vmapped = [result.result(240) for result in run_vmapped(run_member, range(3))]
    np.testing.assert_allclose(vmapped, sequential, atol=1e-3)
