import dataclasses

import jax
import numpy as np
import pytest

from rhotl.config import make_config
from rhotl.features.batching import BatchSampler
from rhotl.features.bucketing import ACCELERATOR_INFERENCE_SHAPES
from rhotl.features.packing import BatchShape, PackedShape, make_empty_batch
from rhotl.inference import apply_network
from rhotl.models.registry import make_network
from rhotl.runtime.devices import make_data_mesh
from rhotl.training.loop import iter_dispatches, make_dispatcher
from rhotl.training.objective import StepHyperparameters
from rhotl.training.step import init_train_state, make_train_steps
from tests.random_texts import VOCABULARY, random_examples, random_lengths, random_variables
from tests.schedules import get_trip_counts, lower_for, use_accelerator_schedule

CONFIG = make_config("paper", hidden_size=4, embedding_size=4, batch_size=8)
SHAPE = BatchShape(PackedShape(64, 4), PackedShape(32, 2), 8)


def make_step_arguments(network):
    """Returns an initial state, a dispatch of three batches, and hyperparameters."""
    mesh = make_data_mesh()
    batches = BatchSampler(*random_examples(random_lengths(20)), 8, mesh.size, 0)
    state = init_train_state(random_variables(network), 0, use_ema=True)
    hyperparameters = StepHyperparameters.from_config(CONFIG, 3)
    return state, *next(iter_dispatches(batches, 0, 0, mesh)), hyperparameters


@pytest.fixture(scope="module")
def network():
    return make_network(CONFIG, VOCABULARY, 3)


@pytest.fixture(scope="module")
def lowering_arguments(network):
    """Step arguments with batches of `SHAPE`."""
    state, batches, count, hyperparameters = make_step_arguments(network)
    inputs = jax.tree.map(lambda array: array[None, None], make_empty_batch(SHAPE))
    targets = batches.targets._replace(
        texts=np.zeros((1, 1, 8, 3), np.float32), clauses=np.zeros((1, 1, 32, 2, 3), np.float32)
    )
    return state, batches._replace(inputs=inputs, targets=targets), count, hyperparameters


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_trip_counts(network, lowering_arguments, platform):
    step = make_train_steps(network, make_data_mesh(), steps_per_call=1)
    counts = get_trip_counts(step, platform, *lowering_arguments)
    # One step; then the token and clause levels, forward and backward, unrolled by 8.
    assert counts == [1, 8, 4, 4, 8]


@pytest.mark.parametrize(
    ("platform", "expected"), [("cpu", [None] * 4), ("cuda", [8, 4]), ("tpu", [8, 4])]
)
def test_inference_trip_counts(network, platform, expected):
    batch = make_empty_batch(ACCELERATOR_INFERENCE_SHAPES.large[0])
    arguments = network, random_variables(network), batch
    assert get_trip_counts(apply_network, platform, *arguments) == expected


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_transposed_copies_are_cpu_only(network, lowering_arguments, platform):
    step = make_train_steps(network, make_data_mesh(), steps_per_call=1)
    code = lower_for(step, platform, *lowering_arguments).as_text()
    assert ("optimization_barrier" in code) == (platform == "cpu")


def test_accelerator_dispatch_matches_cpu(monkeypatch):
    # The LSTM schedules are compared in the layers' tests; dense levels compile faster.
    config = dataclasses.replace(CONFIG, unit_lstm=False, clause_lstm=False, flipping=False)
    network, mesh = make_network(config, VOCABULARY, 3), make_data_mesh()
    expected = make_dispatcher(network, mesh)(*make_step_arguments(network))
    use_accelerator_schedule(monkeypatch)
    actual = make_dispatcher(network, mesh)(*make_step_arguments(network))
    assert actual[0].step == 3
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-5)
