"""Classification metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_CALIBRATION_BINS = 10


def compute_metrics(
    classes: np.ndarray, probabilities: np.ndarray, labels: Sequence[Any]
) -> dict[str, Any]:
    """Computes accuracy, macro-F1, calibration error and per-class metrics.

    Rows of the confusion matrix are true classes and columns are predictions. Macro-F1 is over
    the classes that occur among either.

    Args:
        classes: `[texts]`, the true classes.
        probabilities: `[texts, classes]`. A row of NaN got no label, and counts as wrong.
        labels: The name of each class.

    Returns:
        The metrics, as JSON values.
    """
    class_count = len(labels)
    is_labelled = ~np.isnan(probabilities).any(axis=1)
    truth, predicted = classes[is_labelled], probabilities[is_labelled].argmax(axis=1)
    confusion = np.bincount(truth * class_count + predicted, minlength=class_count**2).reshape(
        class_count, class_count
    )
    true_positives, predicted_counts = confusion.diagonal(), confusion.sum(axis=0)
    support = np.bincount(classes, minlength=class_count)
    f1 = 2 * true_positives / np.maximum(support + predicted_counts, 1)
    return {
        "accuracy": float(true_positives.sum() / len(classes)),
        "macro_f1": float(f1[support + predicted_counts > 0].mean()),
        "calibration_error": compute_calibration_error(truth, probabilities[is_labelled]),
        "texts": len(classes),
        "unlabelled": int((~is_labelled).sum()),
        "labels": list(labels),
        "per_class": {
            str(label): {
                "precision": float(true_positives[index] / max(int(predicted_counts[index]), 1)),
                "recall": float(true_positives[index] / max(int(support[index]), 1)),
                "f1": float(f1[index]),
                "support": int(support[index]),
            }
            for index, label in enumerate(labels)
        },
        "confusion_matrix": confusion.tolist(),
    }


def compute_calibration_error(classes: np.ndarray, probabilities: np.ndarray) -> float:
    """Computes the expected calibration error, over equal-width bins of confidence.

    Args:
        classes: `[texts]`, the true classes.
        probabilities: `[texts, classes]`.

    Returns:
        The mean absolute difference between confidence and accuracy.
    """
    confidence = probabilities.max(axis=1)
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, weights=confidence - (probabilities.argmax(axis=1) == classes))
    return float(np.abs(gaps).sum() / max(len(classes), 1))


def compute_validation_metrics(probabilities: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Computes the metrics that early stopping and learning curves read.

    Args:
        probabilities: `[texts, classes]`, the predictions.
        targets: `[texts, classes]`, the label distributions.

    Returns:
        "validation_loss", the mean cross-entropy, and "validation_accuracy".
    """
    losses = -(targets * np.log(np.maximum(probabilities, 1e-12))).sum(axis=1)
    is_correct = probabilities.argmax(axis=1) == targets.argmax(axis=1)
    return {
        "validation_loss": float(losses.mean()),
        "validation_accuracy": float(is_correct.mean()),
    }


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """The result of `compute_metrics`, as a table to print."""
    from rich.cells import cell_len  # A Chinese character is two terminal cells wide.

    per_class = metrics["per_class"]
    width = max(6, *map(cell_len, per_class)) + 2
    padding = {name: " " * (width - cell_len(name)) for name in per_class}
    lines = [
        f"accuracy {metrics['accuracy']:.3f}, macro-F1 {metrics['macro_f1']:.3f}, "
        f"on {metrics['texts']:,} texts",
        f"{'':{width}}precision  recall      F1  | predicted as",
        f"{'':{width + 27}}|" + "".join(padding[name] + name for name in per_class),
    ]
    for name, row in zip(per_class, metrics["confusion_matrix"], strict=True):
        cells = "{precision:9.3f}{recall:8.3f}{f1:8.3f}".format(**per_class[name])
        lines.append(f"{name}{padding[name]}{cells}  |" + "".join(f"{n:{width}}" for n in row))
    predicted_counts = np.sum(metrics["confusion_matrix"], axis=0)
    absent_classes = [
        repr(name)
        for name, predicted_count in zip(per_class, predicted_counts, strict=True)
        if predicted_count and not per_class[name]["support"]
    ]
    if absent_classes:
        f1 = np.mean([scores["f1"] for scores in per_class.values() if scores["support"]])
        lines.append(
            f"Macro-F1 includes an F1 of 0 for {', '.join(absent_classes)}, the true label of no "
            f"text; over the other classes it is {f1:.3f}."
        )
    if metrics["unlabelled"]:
        lines.append(f"{metrics['unlabelled']:,} texts got no label and count as wrong.")
    return "\n".join(lines)
