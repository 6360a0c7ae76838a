import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from rhotl.config import make_config
from rhotl.features.batching import BatchSampler, Targets
from rhotl.features.packing import BatchShape, PackedShape, assign_positions
from rhotl.inference import InferenceRunner, softmax
from rhotl.models.base import to_class_logits, to_head_targets
from rhotl.models.registry import make_network
from rhotl.training.objective import compute_loss_terms
from tests.models.two_level_reference import encode_text
from tests.random_texts import VOCABULARY, random_examples, random_lengths, random_variables

SMALL = {
    "embedding_size": 5,
    "hidden_size": 4,
    "repeats": 3,
    "clause_weight": 0.7,
    "flip_weight": 0.1,
}
SHAPE = BatchShape(PackedShape(16, 12), PackedShape(8, 4), 6)


def make_case(lengths, classes=3, **settings):
    config = make_config("paper", **SMALL, **settings)
    network = make_network(config, VOCABULARY, classes)
    encoded, targets = random_examples(lengths, classes)
    targets = Targets(*(to_head_targets(config.head, part) for part in targets))
    return config, network, random_variables(network), encoded, targets


def make_batch(encoded, targets, shape=None):
    batches = BatchSampler(encoded, targets, len(encoded), device_count=1, seed=0)
    (placement,) = (
        [assign_positions(encoded, np.arange(len(encoded)), shape)]
        if shape
        else next(batches.iter_epoch(0))
    )
    return batches.pack_labelled_batch(placement), placement.text_indices


def compute_terms(network, config, variables, batch):
    return compute_loss_terms(network.apply(variables, batch.inputs), batch, config)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (3, {}),
        (5, {"flipping": False, "learn_rho": False, "rho": 0.3, "clause_attention": False}),
        (3, {"head": "score", "parts_of_speech": False, "clause_lstm": False}),
        (2, {"key_words": False, "conjunctions": False, "unit_attention": False}),
        (2, {"head": "score", "unit_lstm": False}),
    ],
)
def test_loss_agrees_with_the_equations(classes, settings):
    lengths = [[15, 16, 1], [1], [3, 9, 2, 7, 4, 1, 1, 5], [8, 8]]
    config, network, variables, encoded, targets = make_case(lengths, classes, **settings)
    batch, texts = make_batch(encoded, targets, SHAPE)
    terms = jax.jit(compute_terms, static_argnums=(0, 1))(network, config, variables, batch)

    expected = np.array(
        [encode_text(variables["params"], config, encoded, targets, t)[1] for t in texts]
    )
    np.testing.assert_allclose(np.transpose(terms[1:])[:4], expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(terms.total[:4], expected @ [1, 0.7, 0.1], rtol=1e-4)
    assert not np.any(terms.total[4:])


def test_loss_on_long_inputs():
    config, network, variables, encoded, targets = make_case([[2] * 2100, [1500, 3], [4]])
    batch, texts = make_batch(encoded, targets)
    terms = jax.jit(compute_terms, static_argnums=(0, 1))(network, config, variables, batch)
    expected = [encode_text(variables["params"], config, encoded, targets, t)[1] for t in texts]
    np.testing.assert_allclose(np.transpose(terms[1:]), expected, rtol=1e-3, atol=1e-5)


def test_probabilities_are_packing_invariant():
    lengths = [[63, 2], [64], [65, 64, 63], [1] * 32, [1] * 33, [5000], [1] * 3000]
    config, network, variables, encoded, targets = make_case(lengths + random_lengths(300))

    def probabilities(texts):
        parts = map(encoded.take, np.array_split(np.array(texts), min(len(texts), 7)))
        return softmax(InferenceRunner(network, variables).compute_logits(parts, len(texts)))

    together = probabilities(range(len(encoded)))
    for text in range(12):
        expected, _ = encode_text(variables["params"], config, encoded, targets, text)
        np.testing.assert_allclose(together[text], expected, atol=2e-5)
        np.testing.assert_allclose(probabilities([text])[0], together[text], atol=1e-6)
    shuffled = np.random.default_rng(0).permutation(len(encoded))
    np.testing.assert_allclose(probabilities(shuffled), together[shuffled], atol=1e-6)


def test_gradients():
    config, network, variables, encoded, targets = make_case(random_lengths(4))
    batch, _ = make_batch(encoded, targets, SHAPE)

    @jax.jit
    def weighted(variables, weights):
        terms = compute_terms(network, config, variables, batch)
        return weights[0] * terms.total.sum() + weights[1] * terms.sentence.sum()

    with jax.enable_x64():
        variables = jax.tree.map(lambda a: a.astype(np.float64), variables)
        total = np.array([1.0, 0.0])
        check_grads(lambda v: weighted(v, total), (variables,), 1, ["rev"], rtol=1e-5, atol=1e-5)
        from_text = jax.grad(weighted)(variables, np.array([0.0, 1.0]))["params"]
        assert np.all(np.abs(from_text["flip"]["gates"]["kernel"]).max(axis=0) > 1e-6)
        assert abs(from_text["rho_hot"]["rho"]) > 1e-6


@pytest.mark.parametrize(
    ("score", "label"), [(0.01, 0), (0.399, 0), (0.401, 1), (0.5, 1), (0.599, 1), (0.601, 2)]
)
def test_score_head_thresholds(score, label):
    logits = np.array([0, np.log(score / (1 - score))])
    assert softmax(to_class_logits("score", 3, logits)).argmax() == label
    np.testing.assert_allclose(softmax(to_class_logits("score", 2, logits)), [1 - score, score])


def test_score_head_targets():
    targets = np.vstack([np.eye(3), np.zeros(3)])
    np.testing.assert_allclose(
        to_head_targets("score", targets), [[1, 0], [0.5, 0.5], [0, 1], [0, 0]]
    )
