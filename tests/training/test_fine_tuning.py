import dataclasses
import json
import logging

import jax
import numpy as np
import pytest

import rhotl
from rhotl.config import FINE_TUNING_DEFAULTS, Config, make_config
from rhotl.datasets.labels import make_dataset
from rhotl.features.bucketing import INFERENCE_SHAPES
from rhotl.features.packing import make_empty_batch
from rhotl.models.registry import make_network
from rhotl.training.fine_tuning import (
    adapt_variables,
    compute_class_mixture,
    get_inherited_settings,
)
from rhotl.training.resources import BASE_MODEL_KEY, load_resources, resolve_run

SAMPLE = rhotl.load_dataset("sample")
POLAR = SAMPLE.train.take(np.flatnonzero(SAMPLE.train.classes != 1))
POLAR_LABELS = np.array(["差评", "", "好评"])[POLAR.classes]


def make_labelled(labels, text="很好", **options):
    return make_dataset([text] * len(labels), labels, **options)


def resolve(dataset=SAMPLE, preset="default", init_from="pretrained", checkpoint=None, **settings):
    return resolve_run(dataset, preset, settings, load_resources(init_from=init_from), checkpoint)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rhotl"), "propagate", True)
    return caplog


@pytest.fixture
def without_steps(monkeypatch):
    monkeypatch.setattr("rhotl.training.neural.train_network", lambda _, v, *a, **k: (v, []))


@pytest.mark.parametrize(("text", "language"), [("很好", "zh"), ("very good", "en")])
def test_default_is_pretrained_model_of_language(text, language):
    _, config, resources = resolve(make_labelled([0, 1], text), dropout=0.0, domain="hotel")
    assert resources.base_model is rhotl.load_pretrained(language)
    assert (config.learning_rate, config.dropout) == (FINE_TUNING_DEFAULTS["learning_rate"], 0)


@pytest.mark.parametrize("language", ["zh", "en"])
def test_pretrained_model_has_default_architecture(language):
    inherited = get_inherited_settings(rhotl.load_pretrained(language))
    assert inherited.items() <= vars(Config(unit="subword", language=language)).items()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"preset": "paper"}, "--preset=paper"),
        ({"model": "cnn"}, "model=cnn"),
        ({"hidden_size": 8}, "hidden_size=8"),
        ({"unit": "char"}, "unit=char"),
        ({"flipping": False}, "flipping=False"),
        ({"pretrain": False}, "pretrain"),
        ({"checkpoint": {"unit": "char"}}, "the checkpoint"),
    ],
)
def test_conflict_trains_from_scratch(options, reason, log):
    _, config, resources = resolve(**options)
    assert resources.base_model is None and config.unit != "subword"
    assert "from scratch" in log.text and reason in log.text


@pytest.mark.parametrize("init_from", ["none", None])
def test_init_from_none_has_preset_defaults(init_from):
    _, config, resources = resolve(init_from=init_from)
    assert resources.base_model is None and config == Config()


def test_subwords_from_scratch_are_refused():
    with pytest.raises(rhotl.RhotlError, match="vocabulary of a pretrained model"):
        resolve(init_from="none", unit="subword")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 1], [[1, 0, 0], [0, 0, 1]]),
        (["中评", "好评"], [[0, 1, 0], [0, 0, 1]]),
        ([1, 2, 3, 4, 5], [[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]]),
        (["food", "service"], np.full((2, 3), 1 / 3)),
    ],
)
def test_class_mixture(model, labels, expected):
    np.testing.assert_allclose(compute_class_mixture(make_labelled(labels), model), expected)


def test_class_order_is_inherited(model):
    base_model = dataclasses.replace(model, labels=("ugh", "meh", "yay"))
    dataset, _, _ = resolve(make_labelled(["meh", "ugh"]), init_from=base_model)
    assert dataset.ordered and dataset.labels == ("ugh", "meh")
    assert dataset.train.classes.tolist() == [1, 0]


def test_released_checkpoint_keeps_base_classes(model):
    dataset = make_labelled([0, 1])
    resumed, config, _ = resolve(dataset, init_from=model, checkpoint={"unit": "char"})
    assert resumed.labels == model.labels and resumed.train.classes.tolist() == [0, 2]
    assert config.learning_rate == Config.learning_rate
    assert resolve(dataset, init_from=model, checkpoint={BASE_MODEL_KEY: "a"})[0].labels == (0, 1)


def test_permuted_heads_compute_the_same_function(model, without_steps):
    base_model = dataclasses.replace(model, labels=("c", "a", "b"), ordered=False)
    labels = np.array(base_model.labels)[SAMPLE.train.classes]
    tuned = rhotl.train(SAMPLE.train.texts, labels, init_from=base_model, ngrams=False)
    expected, actual = (
        dataclasses.replace(each, ngrams=None, ensemble=None).predict_proba(SAMPLE.test.texts)
        for each in (model, tuned)
    )
    np.testing.assert_allclose(actual, expected[:, [1, 2, 0]], atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_norm": True},
        {"clause_lstm": False, "clause_attention": False},
        {"model": "cnn_lex", "batch_norm": True},
        {"model": "bilstm", "layers": 2},
    ],
)
def test_builtin_networks_convert_to_other_class_counts(settings):
    def make_zero_variables(class_count):
        network = make_network(make_config(**settings), 10, class_count)
        batch = make_empty_batch(INFERENCE_SHAPES[0])
        shapes = jax.eval_shape(network.init, jax.random.key(0), batch)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)

    adapted = adapt_variables(make_zero_variables(3), {}, np.full((5, 3), 1 / 3))
    assert jax.tree.map(np.shape, adapted) == jax.tree.map(np.shape, make_zero_variables(5))


def test_initial_model_competes_for_best_epoch(model):
    options = {"learning_rate": 10.0, "epochs": 1, "ngrams": False}
    tuned = rhotl.train(POLAR.texts, POLAR_LABELS, init_from=model, **options)
    assert tuned.labels == ("差评", "好评")
    base_bias, bias = (
        each.variables["params"]["text_head"]["dense"]["bias"] for each in (model, tuned)
    )
    np.testing.assert_array_equal(bias, base_bias[[0, 2]])


def test_fine_tuned_model_round_trips(tmp_path):
    tuned, metrics = rhotl.train_dataset(SAMPLE, epochs=1, output=tmp_path)
    assert json.loads((tmp_path / "model.json").read_bytes())["config"]["unit"] == "subword"
    assert metrics["validation"]["accuracy"] > 0.75
    texts = SAMPLE.train.texts[:4]
    probabilities = rhotl.load(tmp_path).predict_proba(texts)
    np.testing.assert_array_equal(probabilities, tuned.predict_proba(texts))
    exported = jax.jit(rhotl.make_predict_function(tuned))(rhotl.make_features(tuned, texts))
    np.testing.assert_allclose(exported, probabilities, atol=1e-5)
