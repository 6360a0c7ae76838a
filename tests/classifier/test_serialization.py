import concurrent.futures
import dataclasses
import json
import shutil
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rhotl
from rhotl.config import MAX_CHARACTERS
from rhotl.datasets.builtin import load_dataset
from rhotl.inference import InferenceRunner, apply_network

TEXTS = load_dataset("sample").test.texts


def test_trained_model_accuracy(model, model_dir):
    metrics = json.loads((model_dir / "metrics.json").read_text())
    assert model.labels == ("negative", "neutral", "positive")
    assert metrics["test"] == model.evaluate(load_dataset("sample").test)
    assert metrics["test"]["accuracy"] > 0.6 and metrics["validation"]["texts"] == 35
    assert model.predict(["房间很干净，非常满意！", "太差了，非常失望。"]) == [
        "positive",
        "negative",
    ]


def test_save_round_trip(model, tmp_path):
    model.save(tmp_path / "a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    copy = rhotl.load(tmp_path / "b")
    np.testing.assert_array_equal(copy.predict_proba(TEXTS), model.predict_proba(TEXTS))
    renamed = dataclasses.replace(model, labels=(1, 2, 3))
    with pytest.raises(rhotl.RhotlError, match="overwrite"):
        renamed.save(tmp_path / "b")
    assert rhotl.load(tmp_path / "b").labels == model.labels
    renamed.save(tmp_path / "b", overwrite=True)
    assert rhotl.load(tmp_path / "b").labels == (1, 2, 3)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + b"x", "weights.safetensors has changed"),
        ("vocabulary.json", lambda data: data[:100], "vocabulary.json has changed"),
        ("model.json", lambda data: data[:100], "model.json cannot be read"),
        ("model.json", lambda data: b"[]", "model.json cannot be read"),
        ("model.json", lambda data: b'{"format_version": 99}', "version 99.*upgrade"),
        ("lexicon.json", None, "lexicon.json is missing"),
        ("model.json", None, "No model at"),
    ],
)
def test_invalid_model_is_refused(model, tmp_path, file, change, message):
    model.save(tmp_path)
    if change:
        (tmp_path / file).write_bytes(change((tmp_path / file).read_bytes()))
    else:
        (tmp_path / file).unlink()
    with pytest.raises(rhotl.RhotlError, match=message):
        rhotl.load(tmp_path)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("", "blank"),
        (" \u3000\n", "blank"),
        (None, "blank"),
        (float("nan"), "blank"),
        ("好" * (MAX_CHARACTERS + 1), "too_long"),
        ("🦆", "unknown"),
        ("🦆" * 3000, "unknown"),
        ("。。。123", "unknown"),
        ("<br><p></p>", "unknown"),
        ("\ud800", "unknown"),
        ("Очень хороший отель", "unknown"),
        ("The wifi in this hotel was really poor", "unknown"),
        ("房间很干净" * 400, "ok"),
        ("iPhone 很好用 すごい 🦆", "ok"),
        ("<p>很好</p>", "ok"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_edge_case_statuses(model, text, status):
    labels, probabilities, statuses = model.classify([TEXTS[0], text, TEXTS[1]])
    assert statuses == ["ok", status, "ok"]
    assert (labels[1] is None) == np.isnan(probabilities[1]).all() == (status != "ok")
    np.testing.assert_allclose(probabilities[::2], model.predict_proba(TEXTS[:2]), atol=1e-5)


def test_normalization_invariance(model):
    forms = [
        "服务态度很差,wifi也不好!",
        "服務態度很差，ＷｉＦｉ也不好！",
        "<p>服务态度很差,wifi也不好!</p>",
    ]
    probabilities = model.predict_proba(forms)
    np.testing.assert_allclose(probabilities, probabilities[[0, 0, 0]], atol=1e-6)


def test_longest_text_is_not_truncated(model):
    body = ("今天下午到的，" * MAX_CHARACTERS)[: MAX_CHARACTERS - 10]
    probabilities = model.predict_proba(
        [body + "非常满意，强烈推荐！", body + "非常失望，太糟糕了！"]
    )
    assert probabilities[0, 2] > probabilities[1, 2]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.text(st.characters() | st.sampled_from("好差不，。 \n")), max_size=4))
def test_any_string_gets_probabilities_or_a_status(model, texts):
    _, probabilities, statuses = model.classify(texts)
    assert probabilities.shape == (len(texts), 3)
    for row, status in zip(probabilities, statuses, strict=True):
        assert row.sum() == pytest.approx(1) if status == "ok" else np.isnan(row).all()


@pytest.mark.parametrize("texts", ["很好", None, {"a": "很好"}, np.array([["很好"]])])
def test_non_list_input_is_refused(model, texts):
    with pytest.raises(rhotl.RhotlError, match="list of texts"):
        model.predict(texts)


def test_warm_model_is_thread_safe(model):
    model.warm_up()
    compiled = apply_network._cache_size()
    requests = [TEXTS[: 1 + n] * (1 + n % 7) + ["很好，" * n * 9] for n in range(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(model.predict_proba, requests))
    for request, answer in zip(requests, answers, strict=True):
        np.testing.assert_array_equal(answer, model.predict_proba(request))
    assert apply_network._cache_size() == compiled


def test_worker_threads_inherit_jax_context(model, monkeypatch):
    texts, seen, run = (
        [*TEXTS, "", "<br>", "Это ужасно", "很好" * 200],
        [],
        InferenceRunner.run_batch,
    )
    expected = np.vstack([model.predict_proba([text]) for text in texts])
    rows = np.random.default_rng(0).integers(len(texts), size=4000)

    def recorded(*arguments):
        seen.append((threading.get_ident(), jax.default_device.value))
        return run(*arguments)

    monkeypatch.setattr(InferenceRunner, "run_batch", recorded)
    with jax.default_device(device := jax.devices()[-1]):
        found = model.predict_proba([texts[row] for row in rows])
    np.testing.assert_allclose(found, expected[rows], atol=1e-5)
    threads, devices = map(set, zip(*seen, strict=True))
    assert threading.get_ident() not in threads and devices == {device}


def test_worker_exception_propagates(model, monkeypatch):
    monkeypatch.setattr(InferenceRunner, "run_batch", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict(TEXTS * 20)


def test_inference_has_no_side_effects(model_dir):
    code = f"""
import logging, os, signal, sys, jax
def settings():
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return dict(jax.config.values), list(logging.root.handlers), logging.root.level, handlers
before = settings()
import rhotl
assert rhotl.load({str(model_dir)!r}).predict(["很好"]) == ["positive"]
assert settings() == before
assert not {{"orbax", "optax", "textblob", "nltk", "pandas", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file sizes")
def test_predict_on_read_only_filesystem(model_dir):
    code = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
from rhotl.cli.main import main
sys.exit(main(["predict", "--model_dir={model_dir}", "很好"]))
"""
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(model_dir / "model.json"))
    done = subprocess.run([sys.executable, "-c", code], env=nowhere, capture_output=True, text=True)
    assert (done.stdout.split("\t")[0], done.stderr) == ("positive", "")
