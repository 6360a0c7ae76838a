"""`rhotl.train` as a scikit-learn estimator."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from rhotl.api import train
from rhotl.datasets.dataset import convert_texts
from rhotl.datasets.label_matching import match_labels
from rhotl.errors import RhotlError
from rhotl.tabular.labels import get_label_key
from rhotl.utils.console import format_values


class SentimentClassifier(ClassifierMixin, BaseEstimator):
    """Takes raw texts. Its parameters are the keyword arguments of `rhotl.train`.

    After `fit`, `classes_` holds the sorted labels, which is the order of `predict_proba`'s
    columns, and `model_` is the rhotl model, to save or to explain with. scikit-learn has no way
    to give no label, so a text that the model cannot read gets the training class frequencies.
    """

    def __init__(self, *, preset: str = "default", label_order: Sequence = (), **settings: Any):
        self.preset = preset
        self.label_order = label_order
        self.set_params(**settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        # The settings are not in the signature, so that `Config` stays their only list.
        return {name: value for name, value in vars(self).items() if name == name.strip("_")}

    def set_params(self, **params: Any) -> Self:
        """Names and values are checked by `fit`."""
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def fit(self, X: Iterable[str], y: Any) -> Self:
        """Trains a model with `rhotl.train`.

        Args:
            X: Raw texts, or a table of one column.
            y: The label of each text.

        Returns:
            This estimator.
        """
        labels = column_or_1d(y)
        keys: dict[Any, Any] = {label: get_label_key(label) for label in labels.tolist()}
        if len(set(keys.values()) - {None}) < len(keys):
            raise RhotlError(
                f"Among the labels {format_values(keys)}, one is missing or two are spellings of "
                "one class. Drop the rows without a label, and spell each class one way."
            )
        self.model_ = train(_convert_features(X), labels, **self.get_params())
        self.classes_, counts = np.unique(labels, return_counts=True)
        self.class_prior_ = counts / counts.sum()
        class_indices = match_labels(keys, self.model_.labels, self.label_order)
        self._columns = [class_indices[keys[label]] for label in self.classes_.tolist()]
        if len(set(self._columns)) < len(self._columns):
            raise RhotlError(
                f"Several of the labels {format_values(keys)} are one class of the model; give "
                "each class one label in y."
            )
        return self

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Predicts class probabilities.

        Args:
            X: Raw texts, or a table of one column.

        Returns:
            `[texts, classes]`, in the order of `classes_`.
        """
        check_is_fitted(self)
        probabilities = self.model_.predict_proba(_convert_features(X))[:, self._columns]
        return np.where(np.isnan(probabilities), self.class_prior_, probabilities)

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Predicts labels.

        Args:
            X: Raw texts, or a table of one column.

        Returns:
            `[texts]`, values of `classes_`.
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _convert_features(texts: Any) -> list[str]:
    """A table of one column, as a `ColumnTransformer` gives, is a list of texts too."""
    is_one_column_table = getattr(texts, "shape", ())[1:] == (1,)
    return convert_texts(np.asarray(texts, object)[:, 0] if is_one_column_table else texts)
