import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from sklearn import ensemble, linear_model, naive_bayes, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline

import rhotl
from rhotl.baselines.bag_of_words import (
    SVM_COSTS,
    SVM_GAMMAS,
    search_forest,
    search_svm,
)
from rhotl.baselines.lexicon_rule import compute_rule_scores, compute_rule_votes
from rhotl.classifier.calibration import compute_scaled_softmax, fit_inverse_temperature
from rhotl.cli.main import main
from rhotl.config import make_config
from rhotl.datasets.builtin import load_dataset
from rhotl.datasets.splits import split_validation
from rhotl.lexicon.lists import load_builtin_lexicon
from rhotl.text.normalization import normalize_text
from rhotl.text.segmentation import segment_texts, split_words
from rhotl.training.fit import fit_classifier

GOOD = ["a fine film", "great acting", "truly great fun", "fine and warm", "a warm story"]
BAD = ["a dull film", "awful acting", "truly awful mess", "dull and cold", "a cold story"]


@pytest.fixture(scope="module")
def sample():
    return split_validation(load_dataset("sample"), 0.1, 0)


@pytest.fixture(scope="module")
def tfidf_features(sample):
    return TfidfVectorizer(analyzer="char").fit_transform(sample.train.texts), sample.train.classes


def score_texts(texts, language):
    return compute_rule_scores(
        segment_texts(texts, language), load_builtin_lexicon(language)
    ).tolist()


def test_rule_matches_published_examples():
    assert score_texts(["it is not bad", "it is good", "it is not so bad"], "en") == [
        0.25,
        1,
        -0.75,
    ]


def test_negation_stops_at_text_boundary():
    assert score_texts(["it is not", "good", "a table"], "en") == [-0.5, 1, 0]


@pytest.mark.parametrize(
    ("classes", "expected"), [(2, [0, 0, None, 1, 1]), (3, [0, 0, 1, 2, 2]), (5, [0, 1, 2, 3, 4])]
)
def test_rule_votes_by_sign(classes, expected):
    votes = compute_rule_votes(np.array([-1, -0.1, 0, 0.25, 0.9]), classes)
    assert [row.argmax() if row.any() else None for row in votes] == expected


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        ("bow_logistic", linear_model.LogisticRegression()),
        ("bow_bayes", naive_bayes.MultinomialNB()),
        ("bow_ridge", linear_model.RidgeClassifier()),
    ],
)
def test_bag_of_words_matches_sklearn(sample, model, reference):
    pipeline = make_pipeline(TfidfVectorizer(analyzer=list), reference)
    pipeline.fit(split_words(sample.train.texts, "zh"), sample.train.classes)
    fitted = fit_classifier(sample, make_config(model=model, use_clauses=False)).classifier
    expected = pipeline.predict(split_words(sample.test.texts, "zh"))
    assert fitted.predict(sample.test.texts) == [sample.labels[i] for i in expected]


def test_character_svm_matches_sklearn(sample):
    features = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True)
    pipeline = make_pipeline(features, svm.LinearSVC(C=0.5))
    examples = sample.train + sample.clauses
    pipeline.fit(map(normalize_text, examples.texts), examples.classes)
    scores = fit_classifier(sample, make_config(model="svm")).classifier.compute_scores(
        sample.test.texts
    )
    expected = pipeline.decision_function(map(normalize_text, sample.test.texts))
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_binary_word_svm_matches_sklearn():
    model = rhotl.train(GOOD + BAD, ["positive"] * 5 + ["negative"] * 5, model="svm")
    training_texts = [
        text for text in GOOD + BAD if " ".join(text.split()[-2:]) in model.vectorizer.vocabulary_
    ]
    features = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True)
    pipeline = make_pipeline(features, svm.LinearSVC(C=0.5)).fit(
        training_texts, [t in GOOD for t in training_texts]
    )
    margins = np.diff(model.compute_scores(GOOD + BAD))[:, 0]
    np.testing.assert_allclose(margins, pipeline.decision_function(GOOD + BAD), atol=1e-3)


def test_svm_search_matches_grid_search(tfidf_features):
    grid = {"C": SVM_COSTS, "gamma": SVM_GAMMAS}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    vectors, classes = (array[:120] for array in tfidf_features)
    search = GridSearchCV(svm.SVC(), grid, cv=folds).fit(vectors, classes)
    assert search_svm(vectors, classes, 0) == search.best_params_


def test_forest_search_matches_grid_search(tfidf_features, monkeypatch):
    sizes = (1, 3, 8, 9, 10)
    monkeypatch.setattr("rhotl.baselines.bag_of_words.FOREST_SIZES", sizes)
    forest = ensemble.RandomForestClassifier(random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(forest, {"n_estimators": sizes}, cv=folds)
    best = search.fit(*tfidf_features).best_params_["n_estimators"]
    assert search_forest(*tfidf_features, 0) == best


def test_calibration_recovers_temperature():
    random = np.random.default_rng(0)
    scores = random.normal(size=(5000, 3))
    classes = (2.5 * scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_inverse_temperature(scores, np.eye(3)[classes]) == pytest.approx(2.5, rel=0.05)


def test_calibration_smooths_perfect_accuracy():
    votes = np.eye(2)[[0, 1] * 4]
    scale = fit_inverse_temperature(votes, votes)
    assert compute_scaled_softmax(votes, scale)[0, 0] == pytest.approx(0.9, abs=1e-4)


def test_unseen_class_has_zero_probability(sample):
    polar = sample.train.take(np.flatnonzero(sample.train.classes != 1))
    config = make_config(model="svm", use_clauses=False)
    model = fit_classifier(dataclasses.replace(sample, train=polar), config).classifier
    assert model.predict(["非常满意", "太差了"]) == ["positive", "negative"]
    assert model.predict_proba(["非常满意"])[0, 1] == 0


@pytest.mark.parametrize("model", ["svm", "lexicon_rule", "bow_bayes"])
def test_baseline_save_round_trip(sample, model, tmp_path):
    fitted = fit_classifier(sample, make_config(model=model)).classifier
    fitted.save(tmp_path)
    texts = [*sample.test.texts, ""]
    probabilities = rhotl.load(tmp_path).predict_proba(texts)
    np.testing.assert_array_equal(probabilities, fitted.predict_proba(texts))
    np.testing.assert_allclose(probabilities[:-1].sum(axis=1), 1)


def test_baseline_loads_without_jax(tmp_path):
    assert main(["train", "--model=svm", f"--output={tmp_path}"]) == 0
    script = (
        "import rhotl, sys; model = rhotl.load(sys.argv[1]);"
        "print(model.predict(['非常满意', 'ъъъ']), 'jax' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed == "['positive', None] False\n"


@pytest.mark.parametrize("model", ["bow_svm", "bow_forest"])
def test_unserializable_models_are_rejected(model, tmp_path, capsys):
    assert main(["train", f"--model={model}", f"--output={tmp_path / 'model'}"]) == 1
    assert "rhotl reproduce" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def test_rule_requires_ordered_labels():
    with pytest.raises(rhotl.RhotlError, match="--label_order"):
        rhotl.train(GOOD + BAD, ["x"] * 5 + ["y"] * 5, model="lexicon_rule")
