import dataclasses
import itertools
import json
import os

import jax
import numpy as np
import pytest
from etils import epath

import rhotl
from rhotl.cli.main import main
from rhotl.cli.process import enable_compilation_cache
from rhotl.config import make_config
from rhotl.datasets.builtin import load_dataset
from rhotl.errors import RhotlError, TrainingInterrupted
from rhotl.features.batching import BatchSampler
from rhotl.features.bucketing import INFERENCE_SHAPES
from rhotl.features.packing import make_empty_batch
from rhotl.inference import apply_network
from rhotl.models.registry import make_network
from rhotl.runtime.context import RunContext, lock_output_directory
from rhotl.runtime.devices import make_data_mesh
from rhotl.training.fit import fit_classifier
from rhotl.training.loop import iter_dispatches
from rhotl.training.objective import StepHyperparameters
from rhotl.training.step import init_train_state, make_train_steps
from tests.random_texts import VOCABULARY, random_examples, random_lengths, random_variables

SAMPLE = load_dataset("sample")
CONFIG = make_config(
    hidden_size=8,
    embedding_size=8,
    epochs=2,
    pretrain=False,
    batch_size=8,
    learning_rate=0.02,
    averaged_epochs=1,
)


def flatten_weights(fitted):
    return np.concatenate([a.ravel() for a in fitted.classifier.serialize().arrays.values()])


@pytest.fixture(scope="module")
def uninterrupted():
    return fit_classifier(SAMPLE, CONFIG)


@pytest.mark.parametrize("stop_after", [0, 1, 4])
def test_resume_is_exact(uninterrupted, tmp_path, stop_after):
    asked, directory = itertools.count(), epath.Path(tmp_path)
    stopping = RunContext(directory, is_stop_requested=lambda: next(asked) >= stop_after)
    with pytest.raises(TrainingInterrupted, match="--resume"):
        fit_classifier(SAMPLE, CONFIG, run=stopping)
    resumed = fit_classifier(SAMPLE, CONFIG, run=RunContext(directory))
    np.testing.assert_array_equal(flatten_weights(resumed), flatten_weights(uninterrupted))
    assert resumed.history == uninterrupted.history


def test_resume_validates_checkpoint(tmp_path):
    run = RunContext(epath.Path(tmp_path))
    fit_classifier(SAMPLE, dataclasses.replace(CONFIG, epochs=1), run=run)
    with pytest.raises(RhotlError, match=r"flip_weight was 0\.01 and is 1"):
        fit_classifier(SAMPLE, dataclasses.replace(CONFIG, flip_weight=1), run=run)
    relabelled = dataclasses.replace(SAMPLE.clauses, targets=SAMPLE.clauses.targets[::-1])
    with pytest.raises(RhotlError, match="the digest of the data was"):
        fit_classifier(dataclasses.replace(SAMPLE, clauses=relabelled), CONFIG, run=run)
    for file in tmp_path.glob("*/state/**/d/*"):
        file.write_bytes(b"")
    with pytest.raises(RhotlError, match="Could not read a checkpoint"):
        fit_classifier(SAMPLE, CONFIG, run=run)


def test_weights_are_independent_of_test_set(uninterrupted):
    blind = dataclasses.replace(SAMPLE, test=SAMPLE.test.take([]))
    np.testing.assert_array_equal(
        flatten_weights(fit_classifier(blind, CONFIG)), flatten_weights(uninterrupted)
    )
    assert (
        fit_classifier(SAMPLE, dataclasses.replace(CONFIG, seed=1)).history != uninterrupted.history
    )


def test_early_stopping_keeps_the_best_epoch():
    stopped = fit_classifier(SAMPLE, dataclasses.replace(CONFIG, epochs=40, patience=2))
    best = int(np.argmin([epoch["validation_loss"] for epoch in stopped.history])) + 1
    assert len(stopped.history) == best + 2 < 40
    until_best = fit_classifier(SAMPLE, dataclasses.replace(CONFIG, epochs=best, patience=0))
    np.testing.assert_array_equal(flatten_weights(stopped), flatten_weights(until_best))


def test_non_finite_loss_raises(tmp_path):
    with pytest.raises(RhotlError, match=r"The loss became (nan|inf).*learning_rate"):
        fit_classifier(
            SAMPLE,
            dataclasses.replace(CONFIG, learning_rate=1e38),
            run=RunContext(epath.Path(tmp_path)),
        )
    assert not list(tmp_path.glob("step_*"))


def test_clause_labels_alone_train_a_model():
    fitted = fit_classifier(dataclasses.replace(SAMPLE, train=SAMPLE.train.take([])), CONFIG)
    assert fitted.classifier.predict(["非常满意", "太差了"]) == ["positive", "negative"]


@pytest.mark.parametrize(
    ("platform", "precision"), [("cuda", None), ("tpu", None), ("cuda", "bfloat16")]
)
def test_accelerator_lowering(platform, precision):
    network, hyperparameters = (
        make_network(CONFIG, VOCABULARY, 3),
        StepHyperparameters.from_config(CONFIG, 3),
    )
    variables, mesh = random_variables(network), make_data_mesh()
    batches = BatchSampler(*random_examples(random_lengths(20)), 8, mesh.size, 0)
    state = jax.eval_shape(lambda: init_train_state(variables, 0, use_ema=True))
    steps = jax.export.export(make_train_steps(network, mesh), platforms=[platform])
    predict = jax.export.export(apply_network, platforms=[platform])
    with jax.default_matmul_precision(precision):
        training = steps(state, *next(iter_dispatches(batches, 0, 0, mesh)), hyperparameters)
        prediction = predict(network, variables, make_empty_batch(INFERENCE_SHAPES[0]))
    for exported in (training, prediction):
        assert ("bf16" in exported.mlir_module()) == bool(precision)
        assert exported.platforms == (platform,) and "callback" not in exported.mlir_module()


def test_bfloat16_training(model_dir, tmp_path):
    flags = ["--hidden_size=16", "--embedding_size=16", "--epochs=2", "--bfloat16"]
    assert main(["train", f"--output={tmp_path}", *flags]) == 0
    bfloat16_loss, default = (
        json.loads((directory / "metrics.json").read_text())["history"][1]["validation_loss"]
        for directory in (tmp_path, model_dir)
    )
    assert bfloat16_loss != default and bfloat16_loss == pytest.approx(default, rel=0.02)
    assert {a.dtype.name for a in jax.tree.leaves(rhotl.load(tmp_path).variables)} == {"float32"}
    assert jax.default_matmul_precision.value is None


def test_custom_compilation_cache_is_unchanged(monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": "mine"})
    enable_compilation_cache()
    assert os.environ == {"JAX_COMPILATION_CACHE_DIR": "mine"}


def test_output_directory_lock(tmp_path):
    def claim(resume=False, overwrite=False):
        with lock_output_directory(tmp_path, resume, overwrite):
            return sorted(path.name for path in tmp_path.glob("*/step_*"))

    with (
        lock_output_directory(tmp_path, False, False),
        pytest.raises(RhotlError, match="Another run"),
    ):
        claim(overwrite=True)
    (tmp_path / "checkpoints/step_3").mkdir(parents=True)
    with pytest.raises(RhotlError, match="unfinished run"):
        claim()
    assert claim(resume=True) == ["step_3"]
    (tmp_path / "notes.txt").touch()
    assert claim(overwrite=True) == [] and (tmp_path / "notes.txt").exists()
    with pytest.raises(RhotlError, match="not empty"):
        claim(resume=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "choose from train"),
        (["train", "--dataset=trave"], "choose from sample, travel"),
        (["train", "--epoch=3"], "Did you mean: epochs"),
        (["train", "--epochs=many"], "epochs"),
        (["train", "--epochs=0"], "at least 1"),
        (["train", "--rho=nan"], "at least 0"),
        (["train", "--unit=letter"], "choose from char, word"),
        (["train", "reviews.csv"], "--data=FILE"),
        (["train", "--data=missing.csv"], "missing.csv"),
        (["train", "--init_from=missing"], "No model at missing"),
        (["train", "--hosts=2"], "together"),
        (["download", "--dataset=nothing"], "choose from"),
    ],
)
def test_invalid_command_message(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert list(tmp_path.iterdir()) == []
