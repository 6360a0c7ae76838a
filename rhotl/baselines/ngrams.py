"""A linear model of token n-grams: Wang and Manning's NB-SVM, for any number of classes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Self

import numpy as np

from rhotl.features.featurizer import EncodedTexts
from rhotl.features.vocabulary import UNKNOWN_ID, HashIndex

MAX_NGRAM_LENGTH = 3
_BITS_PER_TOKEN = 21  # In an n-gram's key.
_MIN_TEXT_COUNT = 2
_MIN_RATIO = 0.2
# With more rows, scikit-learn's tolerance is not reached, so liblinear's own default is used.
_MAX_STRICT_TOLERANCE_ROWS = 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class NgramModel:
    """Each occurrence counts as its n-gram's ratio; a text's counts are L2-normalized."""

    keys: np.ndarray  # Ascending.
    ratios: np.ndarray  # [n-grams]: the range of log relative frequency over the classes.
    weights: np.ndarray  # [n-grams, classes]
    bias: np.ndarray

    def compute_margins(self, encoded: EncodedTexts) -> np.ndarray:
        """Computes the SVM's decision function.

        Args:
            encoded: The encoded texts.

        Returns:
            `[texts, classes]` margins.
        """
        keys, starts = _compute_ngram_keys(encoded)
        rows = self._index.find_rows(keys.ravel()).reshape(keys.shape)
        sums = np.add.reduceat(
            self.contributions.take(rows, axis=0).sum(axis=0), starts, dtype=np.float64
        )
        return sums[:, 1:] / np.sqrt(np.maximum(sums[:, :1], 1e-12)) + self.bias

    def unpack_keys(self) -> np.ndarray:
        """Returns the token ids of each n-gram, `[n-grams, 3]` int32, left-padded with zeros."""
        shifts = _BITS_PER_TOKEN * np.arange(MAX_NGRAM_LENGTH)[::-1]
        return (self.keys[:, None] >> shifts & (1 << _BITS_PER_TOKEN) - 1).astype(np.int32)

    @functools.cached_property
    def contributions(self) -> np.ndarray:
        """`[n-grams + 1, 1 + classes]`: addends of the squared norm and margins; last, zeros."""
        ratios = self.ratios[:, None]
        return np.pad(np.hstack([ratios**2, ratios * self.weights]), ((0, 1), (0, 0)))

    @functools.cached_property
    def _index(self) -> HashIndex:
        return HashIndex(self.keys)

    @classmethod
    def fit(cls, encoded: EncodedTexts, targets: np.ndarray) -> Self:
        """Fits the model on the n-grams that occur in at least two texts.

        Args:
            encoded: The training texts.
            targets: `[texts, classes]` label distributions.

        Returns:
            The fitted model.
        """
        from scipy import sparse
        from sklearn.svm import LinearSVC

        position_keys, starts = _compute_ngram_keys(encoded)
        text_indices = np.searchsorted(starts, np.nonzero(position_keys >= 0)[1], side="right") - 1
        keys, columns = np.unique(position_keys[position_keys >= 0], return_inverse=True)
        coordinates = text_indices.astype(np.int32), columns.astype(np.int32)
        occurrences = sparse.csr_array(
            (np.ones(len(text_indices)), coordinates), (len(encoded), len(keys))
        )
        is_frequent = np.bincount(occurrences.indices, minlength=len(keys)) >= _MIN_TEXT_COUNT
        counts = (occurrences > 0).T @ targets + 1
        log_frequencies = np.log(counts / counts.sum(axis=0))[is_frequent]
        keys = keys[is_frequent]
        ratios = np.ptp(log_frequencies, axis=1).astype(np.float32) + _MIN_RATIO

        classes = targets.argmax(axis=1)
        seen_classes = np.unique(classes)
        weights = np.zeros((len(keys), targets.shape[1]), np.float32)
        bias = np.full(targets.shape[1], -1, np.float32)  # The margin of a class never seen.
        if len(seen_classes) > 1 and len(keys):
            features = occurrences[:, is_frequent]
            norms = np.sqrt(features @ ratios**2)
            features.data *= ratios[features.indices] / norms.repeat(np.diff(features.indptr))
            svm = LinearSVC(C=0.5, random_state=0)
            if len(classes) > _MAX_STRICT_TOLERANCE_ROWS:
                svm.set_params(dual=True, tol=0.1)
            svm.fit(features, classes)
            # Two classes share one margin.
            signs = np.array([-1, 1]) if len(seen_classes) == 2 else 1
            weights[:, seen_classes], bias[seen_classes] = (
                svm.coef_.T * signs,
                svm.intercept_ * signs,
            )
        return cls(keys, ratios, weights, bias)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays under keys that are part of the saved format."""
        return {
            "keys": self.keys,
            "ratios": self.ratios,
            "weights": self.weights,
            "bias": self.bias,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "NgramModel":
        return cls(arrays["keys"], arrays["ratios"], arrays["weights"], arrays["bias"])


def _compute_ngram_keys(encoded: EncodedTexts) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `[n, positions]` keys of the n-grams at each position, and each text's offset.

    A separator follows each text. An n-gram with a separator or an unknown token has a negative
    key.
    """
    offsets = encoded.clause_offsets[encoded.text_offsets]
    ids = np.insert(encoded.tokens.ids, offsets[1:], UNKNOWN_ID).astype(np.int64)
    ids[(ids == UNKNOWN_ID) | (ids >= 1 << _BITS_PER_TOKEN)] = -1
    keys = np.full((MAX_NGRAM_LENGTH, len(ids)), -1)
    keys[0] = ids
    for prefix_length in range(1, MAX_NGRAM_LENGTH):
        keys[prefix_length, :-prefix_length] = (
            keys[prefix_length - 1, :-prefix_length] << _BITS_PER_TOKEN | ids[prefix_length:]
        )
    return keys, offsets[:-1] + np.arange(len(encoded))
