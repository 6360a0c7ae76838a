import contextlib
import pathlib
import re
import struct

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import rhotl

PAGE = pathlib.Path(__file__).parents[2] / "docs/extending.md"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The globals after running the examples of the manual's page."""
    names = {"__name__": "page", "directory": tmp_path_factory.mktemp("page")}
    with contextlib.chdir(names["directory"]):
        for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S):
            exec(compile(block, PAGE.name, "exec", dont_inherit=True), names)
    return names


def train(page, **options):
    return rhotl.train_dataset(page["dataset"], **{**page["settings"], **options})


def test_custom_network_learns(page):
    history = page["runs"][0.03].metrics["history"]
    assert history[-1]["validation_loss"] < history[0]["validation_loss"] < np.log(3)


def test_loading_requires_the_network_class(page, model_dir):
    class Other(rhotl.Network):
        pass

    for network in (None, Other):
        with pytest.raises(rhotl.RhotlError, match="custom network 'SumOfEmbeddings'"):
            rhotl.load(page["directory"] / "runs/custom", network)
    with pytest.raises(rhotl.RhotlError, match="no custom network"):
        rhotl.load(model_dir, Other)


def test_validation_data_is_used(page):
    result, texts, labels = page["results"][-1], page["texts"][:50], page["labels"][:50]
    probabilities = result.classifier.predict_proba(texts)[np.arange(50), labels]
    assert result.metrics["validation_loss"] == pytest.approx(-np.log(probabilities).mean(), 1e-4)


def test_constant_schedule_matches_learning_rate(page):
    scheduled = train(page, schedule=optax.constant_schedule(0.03)).classifier
    expected = page["runs"][0.03].classifier.variables
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), scheduled.variables, expected
    )


def test_custom_optimizer_resumes(page, tmp_path):
    optimizer = optax.chain(optax.sgd(0.1, momentum=0.9), optax.contrib.reduce_on_plateau())
    expected = train(page, optimizer=optimizer).metrics["history"]
    train(page, optimizer=optimizer, output=tmp_path, epochs=1)
    with pytest.raises(rhotl.RhotlError, match="custom optimizer"):
        train(page, output=tmp_path, resume=True)
    resumed = train(page, optimizer=optimizer, output=tmp_path, resume=True)
    assert resumed.metrics["history"] == expected


def test_tensorboard_events_match_history(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    history = train(page, tensorboard="~").metrics["history"]
    [path], scalars = tmp_path.iterdir(), {}
    data = path.read_bytes()
    while data:  # A TFRecord: length, checksum, payload, checksum.
        (length,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + length]), data[16 + length :]
        scalars |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    expected = {(i, name): x for i, epoch in enumerate(history, 1) for name, x in epoch.items()}
    assert scalars == pytest.approx(expected)


class OwnEmbedding(rhotl.Network):
    @nn.compact
    def __call__(self, batch, training=False):
        return rhotl.NetworkOutputs(nn.Embed(self.vocabulary_size, 3)(batch.tokens.ids)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": nn.Dense}, "subclass of rhotl.Network"),
        ({"network": OwnEmbedding, "pretrain": False}, "get_embedding_matrix"),
        ({"optimizer": optax.adam}, "such as optax.adamw"),
        ({"optimizer": optax.sgd(1), "learning_rate": 1}, "only one of"),
        ({"schedule": 0.1}, "map a step"),
        ({"model": "svm", "callbacks": [print]}, "not a network"),
    ],
)
def test_invalid_option_is_refused(options, message):
    with pytest.raises(rhotl.RhotlError, match=message):
        rhotl.train_dataset(rhotl.load_dataset("sample"), **options)
