"""Statuses, repaired spellings and column types, for a network and the baselines."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rhotl
from rhotl.datasets.builtin import load_dataset
from rhotl.datasets.dataset import Examples

ENGLISH_TEXTS = [
    f"the {noun} {verb} good"
    for verb in ("is", "isn't")
    for noun in ("room", "bed", "food", "film", "plot", "phone", "staff", "view")
]
ENGLISH_LABELS = ["positive"] * 8 + ["negative"] * 8
COLUMN_TYPES = {
    "arrow": pa.array,
    "arrow_chunked": lambda values: pa.chunked_array([values]),
    "arrow_scalars": lambda values: list(pa.array(values)),
    "polars": pl.Series,
    "pandas": lambda values: pd.Series(values, dtype="string"),
}


@pytest.fixture(scope="module")
def sample():
    dataset = load_dataset("sample")
    return dataset.train.texts, [dataset.labels[index] for index in dataset.train.classes]


@pytest.fixture(scope="module", params=["two_level", "svm", "lexicon_rule"])
def classifier(request, sample):
    if request.param == "two_level":
        return request.getfixturevalue("model")
    return rhotl.train(*sample, model=request.param)


@pytest.fixture(scope="module")
def estimator():
    return rhotl.SentimentClassifier(model="svm").fit(ENGLISH_TEXTS, ENGLISH_LABELS)


def test_statuses(classifier):
    expected = {
        "此用户没有填写评价。": "placeholder",
        "#N/A": "placeholder",
        "The wifi is good.": "unknown",
        "部屋が大きくて、価格も安いです。": "unknown",
        "iPhone 15 Pro 很好": "ok",
    }
    labels, _, statuses = classifier.classify(list(expected))
    assert statuses == list(expected.values())
    assert [label is None for label in labels] == [True] * 4 + [False]


def test_repeated_texts_keep_their_rows(classifier):
    texts, indices = ["很好", "", "太差了", "#N/A"], [2, 0, 1, 2, 3, 0, 1]
    expected = classifier.classify(texts)
    actual = classifier.classify([texts[index] for index in indices])
    assert actual.labels == [expected.labels[index] for index in indices]
    assert actual.statuses == [expected.statuses[index] for index in indices]
    np.testing.assert_allclose(actual.probabilities, expected.probabilities[indices], atol=1e-6)


def test_no_texts(classifier):
    labels, probabilities, statuses = classifier.classify([])
    assert (labels, probabilities.shape, statuses) == ([], (0, 3), [])


@pytest.mark.parametrize("text", ["房间 不 干净 ， 很 吵", "回复@好评满意:房间不干净，很吵 @开心"])
def test_repaired_text_has_clean_probabilities(classifier, text):
    np.testing.assert_allclose(*classifier.predict_proba([text, "房间不干净，很吵"]), atol=1e-5)


def test_svm_reads_negation_spellings(estimator):
    texts = [f"the room {verb} good" for verb in ("isnt", "isn&#39;t", "isn ' t")]
    assert estimator.predict(texts).tolist() == ["negative"] * 3


def test_svm_gives_no_label_without_english(estimator):
    texts = ["Le film est bon", "房间 good", "' ' 123"]
    assert estimator.model_.classify(texts).statuses == ["unknown"] * 3


def test_explanation_spans_index_source(model):
    texts = ["@某人 很 好", "系统默认好评", "@某人 &quot;房间&quot;很大，服务不好"]
    _, placeholder, explanation = model.explain_all(texts)
    assert (placeholder.status, placeholder.clauses) == ("placeholder", [])
    assert [each.text for each in explanation.clauses] == ["&quot;房间&quot;很大，", "服务不好"]
    words = [word for clause in explanation.clauses for word in clause.words]
    assert [word.text for word in words[:3]] == ["&quot;", "房间", "&quot;"]
    assert all(texts[2][word.start : word.end] == word.text for word in words)


def test_evaluation_skips_placeholders(model):
    scores = model.evaluate(Examples.from_classes(["很好", "N/A"], [2, 0], 3))
    assert (scores["texts"], scores["unlabelled"]) == (1, 0)


def test_training_skips_placeholders(estimator):
    texts, labels = [*ENGLISH_TEXTS, "N/A", "No review text"], [*ENGLISH_LABELS, *["negative"] * 2]
    probabilities = rhotl.train(texts, labels, model="svm").predict_proba(ENGLISH_TEXTS)
    np.testing.assert_allclose(probabilities, estimator.model_.predict_proba(ENGLISH_TEXTS))


def test_wrong_language_setting_raises():
    with pytest.raises(rhotl.RhotlError, match=r"language=zh.*English: 16"):
        rhotl.train(ENGLISH_TEXTS, ENGLISH_LABELS, model="svm", language="zh")


def test_wrong_base_model_language_raises(model):
    labels = [model.labels[-1]] * 8 + [model.labels[0]] * 8
    with pytest.raises(rhotl.RhotlError, match="--init_from model has language=zh"):
        rhotl.train(ENGLISH_TEXTS, labels, init_from=model)


def test_unsupported_training_language_raises():
    texts = [f"Очень хороший отель {index}" for index in range(16)]
    with pytest.raises(rhotl.RhotlError, match="Only Chinese and English"):
        rhotl.train(texts, ENGLISH_LABELS, model="svm")


def test_mixed_training_languages_warn(caplog):
    rhotl.train([*ENGLISH_TEXTS, "很好"], [*ENGLISH_LABELS, "positive"], model="svm")
    assert "Mixed languages" in caplog.text


@pytest.mark.parametrize("column_type", COLUMN_TYPES)
def test_column_prediction(model, column_type):
    column = COLUMN_TYPES[column_type](["很好", None])
    assert model.classify(column).statuses == ["ok", "blank"]
    assert [each.status for each in model.explain_all(column)] == ["ok", "blank"]


@pytest.mark.parametrize("column_type", ["arrow", "arrow_chunked", "polars", "pandas"])
def test_column_training(column_type):
    texts, labels = map(COLUMN_TYPES[column_type], (ENGLISH_TEXTS, ENGLISH_LABELS))
    assert rhotl.train(texts, labels, model="svm").predict(texts) == ENGLISH_LABELS
    estimator = rhotl.SentimentClassifier(model="svm").fit(texts, labels)
    assert estimator.predict(texts).tolist() == ENGLISH_LABELS


@pytest.mark.parametrize(
    "texts",
    [[b"good"], [5], [1.5], [["good"]], pa.array([b"good"]), pl.DataFrame({"a": [""], "b": [""]})],
)
def test_non_text_raises(estimator, texts):
    for predict in (estimator.predict, estimator.model_.predict):
        with pytest.raises(rhotl.RhotlError, match=r"must be strings|a flat list"):
            predict(texts)
