import jax
import numpy as np
import pytest

from rhotl.config import make_config
from rhotl.features.featurizer import ClauseFeatures, EncodedTexts, TokenFeatures
from rhotl.features.packing import (
    BatchShape,
    PackedShape,
    assign_positions,
    make_empty_batch,
    pack_batch,
)
from rhotl.inference import apply_network
from rhotl.lexicon.lists import Cue
from rhotl.models.registry import make_network
from rhotl.training.objective import compute_l2_penalty

VOCABULARY, CLASSES = 11, 3
LENGTHS = [7, 1, 2, 5, 3, 4]  # Some are shorter than every filter.
SHAPE = BatchShape(
    PackedShape(12, 2), PackedShape(4, 2), 7
)  # Three texts in a row, and some padding.


def random_texts():
    random, total = np.random.default_rng(0), sum(LENGTHS)
    tokens = TokenFeatures(
        *(random.integers(size, size=total) for size in (VOCABULARY, len(Cue), 8))
    )
    none = np.zeros(len(LENGTHS), int)
    return EncodedTexts(
        tokens, ClauseFeatures(none, none), np.cumsum([0, *LENGTHS]), np.arange(len(none) + 1)
    )


def random_network(**settings):
    config = make_config(embedding_size=5, hidden_size=3, filters=4, **settings)
    network, random = make_network(config, VOCABULARY, CLASSES), np.random.default_rng(1)
    shapes = jax.eval_shape(network.init, jax.random.key(0), make_empty_batch(SHAPE))
    return network, jax.tree.map(lambda a: random.normal(0, 0.7, a.shape).astype(a.dtype), shapes)


def dense(weights, inputs):
    return inputs @ weights["kernel"] + weights.get("bias", 0)


def compute_cnn_reference(params, tokens, config):
    rows = params["embedding"][tokens.ids]
    if config.model == "cnn_lex":
        rows = np.column_stack([rows, tokens.cues == Cue.POSITIVE, tokens.cues == Cue.NEGATIVE])
    padded = np.pad(rows, ((0, 3), (0, 0)))
    pool, features = {"max": np.max, "average": np.mean}[config.pooling], []
    for width in (2, 3, 4):
        windows = np.array([padded[start : start + width].ravel() for start in range(len(rows))])
        features += [*pool(np.maximum(dense(params[f"width_{width}"], windows), 0), axis=0)]
    return np.array(features)


def compute_lstm_reference(weights, direction, rows):
    hidden = cell = np.zeros(3)
    for row in rows:
        gates = dense(weights[f"{direction}_input"], row) + hidden @ weights[f"{direction}_kernel"]
        enter, forget, update, leave = np.split(gates, 4)
        cell = cell / (1 + np.exp(-forget - 1)) + np.tanh(update) / (1 + np.exp(-enter))
        hidden = np.tanh(cell) / (1 + np.exp(-leave))
        yield hidden


def compute_bilstm_reference(params, tokens, config):
    rows = params["embedding"][tokens.ids]
    for layer in range(config.layers):
        weights = params[f"lstm_{layer}"]
        backward = [*compute_lstm_reference(weights, "backward", rows[::-1])][::-1]
        rows = np.hstack([[*compute_lstm_reference(weights, "forward", rows)], backward])
    powers = np.exp(dense(params["attention"]["score"], rows)[:, 0])
    return powers @ rows / powers.sum()


@pytest.mark.parametrize(
    ("plain", "settings"),
    [
        (compute_cnn_reference, {"model": "cnn"}),
        (compute_cnn_reference, {"model": "cnn_lex", "pooling": "average"}),
        (compute_bilstm_reference, {"model": "bilstm"}),
        (compute_bilstm_reference, {"model": "bilstm", "layers": 2}),
    ],
)
def test_packed_logits_match_reference(plain, settings):
    network, variables = random_network(**settings)
    params, encoded = variables["params"], random_texts()
    pooled = [plain(params, encoded.take(np.array([i])).tokens, network.config) for i in range(6)]
    expected = dense(params["text_head"]["dense"], np.array(pooled))
    for chosen in ([0, 1, 2, 3, 4, 5], [5, 5, 1, 2, 1, 4, 1], [1]):
        batch = pack_batch(encoded, assign_positions(encoded, np.array(chosen), SHAPE))
        logits = apply_network(network, variables, batch).text_logits
        np.testing.assert_allclose(logits[: len(chosen)], expected[chosen], atol=1e-4)
        assert np.isfinite(logits).all()


def test_l2_counts_kernels_alone():
    params = {
        "embedding": np.full((2, 2), 9.0),
        "dense": {"kernel": np.array([[1.0, -2.0]]), "bias": np.array([9.0])},
        "lstm": {"forward_kernel": np.array([[3.0]])},
        "rho_hot": {"rho": np.array(9.0)},
    }
    assert compute_l2_penalty(params) == 14


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_model_default_precedence(preset):
    own = make_config(preset, model="sense_cnn")
    assert (own.dropout, own.unit, own.senses) == (0.5, "word", True)
    assert own.l2 > 0
    assert make_config(preset, model="sense_cnn", dropout=0.1).dropout == 0.1
