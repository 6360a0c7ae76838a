"""Adapts a base model's settings and heads to the user's classes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from rhotl.classifier.neural import NeuralClassifier
from rhotl.config import NetworkConfig, get_field_names
from rhotl.datasets.dataset import Dataset, Examples
from rhotl.datasets.label_matching import match_labels
from rhotl.models.base import Variables
from rhotl.tabular.labels import POLARITY_RANKS, Label, get_label_key

# The settings that a fine-tuned model takes from its base model.
INHERITED_SETTINGS = (
    *("language", "unit", "segmenter", "domain"),
    *(name for name in get_field_names(NetworkConfig) if name != "dropout"),
)
_HEADS = ("text_head", "clause_head")


def get_inherited_settings(base_model: NeuralClassifier) -> dict[str, Any]:
    """Returns the architecture and tokenization settings of `base_model`."""
    return {name: getattr(base_model.config, name) for name in INHERITED_SETTINGS}


def inherit_class_order(dataset: Dataset, base_model: NeuralClassifier) -> Dataset:
    """Orders the classes of `dataset` as `base_model` does, if only the latter knows an order."""
    indices = _find_equal_classes(dataset.labels, base_model.labels)
    if dataset.ordered or not base_model.ordered or indices is None:
        return dataset
    labels = [dataset.labels[index] for index in np.argsort(indices)]
    return convert_classes(dataset, labels, ordered=True)


def convert_classes(dataset: Dataset, labels: Sequence[Label], ordered: bool) -> Dataset:
    """Returns `dataset` with the classes `labels`, which its own are matched to."""
    matches: Mapping[Any, int] = match_labels(dataset.labels, labels)
    indices = [matches[get_label_key(label)] for label in dataset.labels]
    conversion = np.eye(len(labels), dtype=np.float32)[indices]
    splits: dict[str, Any] = {
        name: Examples(split.texts, split.targets @ conversion)
        for name, split in vars(dataset).items()
        if isinstance(split, Examples)
    }
    return dataclasses.replace(dataset, labels=tuple(labels), ordered=ordered, **splits)


def compute_class_mixture(dataset: Dataset, base_model: NeuralClassifier) -> np.ndarray:
    """Expresses each new class as a mixture of the base model's classes.

    Equal labels match. Otherwise, ordered classes are interpolated linearly by polarity, and
    unordered ones are uniform mixtures.

    Args:
        dataset: Has the new classes.
        base_model: Has the base classes.

    Returns:
        `[new classes, base classes]`, with rows that sum to 1.
    """
    labels, base_count = dataset.labels, len(base_model.labels)
    indices = _find_equal_classes(labels, base_model.labels)
    is_ordered = dataset.ordered and base_model.ordered
    if indices is not None and not (is_ordered and indices != sorted(indices)):
        return np.eye(base_count, dtype=np.float32)[indices]
    if not is_ordered:
        return np.full((len(labels), base_count), 1 / base_count, np.float32)
    positions, base_positions = map(_compute_polarities, (labels, base_model.labels))
    columns = [np.interp(positions, base_positions, one_hot) for one_hot in np.eye(base_count)]
    return np.stack(columns, axis=1).astype(np.float32)


def adapt_variables(base: Variables, fresh: Variables, mixture: np.ndarray) -> Variables:
    """Initializes a network for new classes from one with other classes.

    Args:
        base: The base model's variables.
        fresh: Random variables for the new classes, used for any layer of a custom network that
            cannot be converted. Empty for a built-in network.
        mixture: `[new classes, base classes]`, from `compute_class_mixture`.

    Returns:
        `base`, with heads whose logits are mixtures of the base logits, and with the layers that
        read clause probabilities converted likewise.
    """
    arrays, fresh_arrays = traverse_util.flatten_dict(base), traverse_util.flatten_dict(fresh)
    base_count = mixture.shape[1]
    has_clause_head = "clause_head" in base["params"]

    def mix_classes(array: np.ndarray, axis: int, start: int) -> np.ndarray:
        before, classes, after = np.split(array, [start, start + base_count], axis)
        mixed = np.moveaxis(np.tensordot(mixture, classes, (1, axis)), 0, axis)
        return np.concatenate([before, mixed, after], axis)

    for path, array in arrays.items():
        _, module, name = path[0], path[1], path[-1]
        # Level 2 reads the clause probabilities first, and the text vector ends with them.
        reads_first = module in ("clause_lstm", "clause_attention") and name == "kernel"
        reads_last = (module, name) == ("text_head", "kernel") or module == "BatchNorm_1"
        if has_clause_head and (reads_first or reads_last):
            array = mix_classes(array, 0, 0 if reads_first else len(array) - base_count)
        if module in _HEADS:
            array = mix_classes(array, array.ndim - 1, 0)
        is_compatible = name == "embedding" or array.shape == fresh_arrays.get(path, array).shape
        arrays[path] = array if is_compatible else fresh_arrays[path]
    return traverse_util.unflatten_dict(arrays)


def _find_equal_classes(labels: Sequence[Label], base_labels: Sequence[Label]) -> list[int] | None:
    """Returns the index in `base_labels` of each of `labels`, or None unless all are there."""
    keys, base_keys = ([get_label_key(label) for label in each] for each in (labels, base_labels))
    # Binary labels are the two poles, even where the base model's 0 or 1 is neutral.
    if set(keys) == {0, 1} or not set(keys) <= set(base_keys):
        return None
    return [base_keys.index(key) for key in keys]


def _compute_polarities(labels: Sequence[Label]) -> np.ndarray:
    """Returns increasing values in [-1, 1]: by name, as for (neutral, positive), or equidistant."""
    signs = np.sign([POLARITY_RANKS.get(str(get_label_key(label)), np.nan) for label in labels])
    return signs if (np.diff(signs) > 0).all() else np.linspace(-1, 1, len(labels))
