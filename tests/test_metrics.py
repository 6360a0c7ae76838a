import numpy as np
import pytest
from rich.cells import cell_len
from sklearn import metrics as reference

from rhotl import metrics


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    classes, probabilities = random.integers(3, size=12), random.dirichlet([1, 1, 1, 0.3], 12)
    scores, predicted = (
        metrics.compute_metrics(classes, probabilities, "abcd"),
        probabilities.argmax(1),
    )
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(classes, predicted))
    assert scores["macro_f1"] == pytest.approx(
        reference.f1_score(classes, predicted, average="macro")
    )
    matrix = reference.confusion_matrix(classes, predicted, labels=range(4))
    assert scores["confusion_matrix"] == matrix.tolist()
    expected = reference.precision_recall_fscore_support(
        classes, predicted, labels=range(4), average=None, zero_division=0
    )
    ours = [list(row.values()) for row in scores["per_class"].values()]
    np.testing.assert_allclose(ours, np.transpose(expected))


def test_unlabelled_text_is_an_error():
    scores = metrics.compute_metrics(
        np.array([0, 0]), np.array([[0.9, 0.1], [np.nan, np.nan]]), "ab"
    )
    assert (scores["accuracy"], scores["unlabelled"]) == (0.5, 1)
    assert scores["per_class"]["a"]["recall"] == 0.5


def test_table_aligns_wide_characters():
    scores = metrics.compute_metrics(np.arange(2), np.eye(2), ["差评", "非常满意"])
    _, _, *rows = metrics.format_metrics(scores).splitlines()
    assert len(rows) == 3
    assert len({(cell_len(row), cell_len(row.split("|")[0])) for row in rows}) == 1


@pytest.mark.parametrize(("last_prediction", "has_note"), [(1, True), (2, False)])
def test_table_explains_predicted_class_without_support(last_prediction, has_note):
    probabilities = np.eye(3)[[0, 2, last_prediction]]
    scores = metrics.compute_metrics(np.array([0, 2, 2]), probabilities, "abc")
    note = "F1 of 0 for 'b', the true label of no text; over the other classes it is 0.833."
    assert metrics.format_metrics(scores).endswith(note) == has_note


def test_calibration_error():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    # One bin is overconfident by 0.45, and the other underconfident by 0.35.
    assert metrics.compute_calibration_error(
        np.array([0, 1, 1, 1]), probabilities
    ) == pytest.approx(0.4)


def test_validation_metrics():
    actual = metrics.compute_validation_metrics(np.array([[1, 0], [0.75, 0.25]]), np.eye(2))
    assert actual == pytest.approx({"validation_loss": np.log(2), "validation_accuracy": 0.5})
