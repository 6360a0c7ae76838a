"""Calibration: temperature scaling, logit adjustment and the network and n-gram ensemble."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_LOG_SCALE_BOUNDS = (-5.0, 5.0)

MIN_CLASS_COUNT = 10  # A class with fewer examples has not been learned, and is not favoured.
_SEVERITY_RATIOS = (5, 12)  # Majority count over class count, where severity is 0 and 1.
_TARGET_RECALL = 0.75
_MAX_FALSE_POSITIVE_RATE = 0.25  # Divided among all classes but one.

# Gaussian priors, by the number of components.
_PRIOR_WEIGHTS = {1: [1.0], 2: [0.7, 0.8]}
_WEIGHT_STDDEV = 0.2
_BIAS_STDDEV = 0.2
# Above 1, because a model that has memorized a few rare examples underrates unseen ones.
_SEVERE_STRENGTH = 1.2
_SEVERE_STRENGTH_COUNT = 20  # The number of validation examples that it weighs as.


def compute_scaled_softmax(scores: np.ndarray, scale: float) -> np.ndarray:
    """Returns probabilities from `scores` `[texts, classes]` at the inverse temperature `scale`."""
    from scipy import special

    return special.softmax(scale * scores, axis=1)


def fit_inverse_temperature(scores: np.ndarray, targets: np.ndarray) -> float:
    """Minimizes the cross-entropy of held-out texts over the inverse temperature.

    The targets are smoothed as in Platt's method, so that a few texts, all labelled correctly, do
    not make the model certain.

    Args:
        scores: `[texts, classes]`. Rows of NaN, and classes scored -inf, are left out.
        targets: `[texts, classes]`, distributions.

    Returns:
        The `scale` for `compute_scaled_softmax`; 1 if no text is scored.
    """
    from scipy import optimize, special

    is_scored = ~np.isnan(scores).any(axis=1)
    if not is_scored.any():
        return 1.0
    is_possible = np.isfinite(scores[is_scored]).all(axis=0)
    scores, targets = scores[is_scored][:, is_possible], targets[is_scored][:, is_possible]
    smoothed = (len(targets) * targets + 1) / (len(targets) + targets.shape[1])

    def compute_loss(log_scale: float) -> float:
        return -(smoothed * special.log_softmax(np.exp(log_scale) * scores, axis=1)).sum()

    return float(np.exp(optimize.minimize_scalar(compute_loss, bounds=_LOG_SCALE_BOUNDS).x))


def compute_log_imbalance(class_counts: np.ndarray) -> np.ndarray:
    """Measures how far each class is outnumbered.

    Args:
        class_counts: `[classes]`, the number of training examples.

    Returns:
        `[classes]`: log(majority count / class count), or 0 below `MIN_CLASS_COUNT`.
    """
    majority_count = class_counts.max()
    counts = np.where(class_counts < MIN_CLASS_COUNT, majority_count, class_counts)
    return np.log(majority_count / counts)


def compute_severity(class_counts: np.ndarray) -> np.ndarray:
    """Maps `class_counts` to weights `[classes]` that rise from 0 at 5:1 to 1 at 12:1."""
    return np.interp(compute_log_imbalance(class_counts), np.log(_SEVERITY_RATIOS), (0, 1))


def fit_recall_offsets(
    scores: np.ndarray,
    classes: np.ndarray,
    class_counts: np.ndarray,
    prior_offsets: np.ndarray | float = 0.0,
    prior_count: float = 0.0,
) -> np.ndarray:
    """Fits the offsets that give severely rare classes the target recall.

    Where the ranking is poor, the limit on the false positive rate takes precedence.

    Args:
        scores: `[texts, classes]`, of held-out texts. Rows with NaN are ignored.
        classes: `[texts]`, their true classes.
        class_counts: `[classes]`, of the training texts.
        prior_offsets: `[classes]`, the offsets to assume where held-out examples are few.
        prior_count: The number of held-out examples that `prior_offsets` weighs as.

    Returns:
        `[classes]`, non-negative, to add to the scores; 0 up to an imbalance of 5:1.
    """
    is_scored = ~np.isnan(scores).any(axis=1)
    scores, classes = scores[is_scored], classes[is_scored]
    severity = compute_severity(class_counts)
    offsets = np.zeros(len(class_counts)) + prior_offsets
    max_false_positive_rate = _MAX_FALSE_POSITIVE_RATE / (len(class_counts) - 1)
    for index in np.flatnonzero(severity):
        # The offset at which each text would be predicted as this class.
        deficits = np.delete(scores, index, axis=1).max(axis=1) - scores[:, index]
        positives, negatives = deficits[classes == index], deficits[classes != index]
        if len(positives):
            weight = len(positives) / (len(positives) + prior_count)
            offsets[index] += weight * (np.quantile(positives, _TARGET_RECALL) - offsets[index])
        if len(negatives):
            offsets[index] = min(offsets[index], np.quantile(negatives, max_false_positive_rate))
    return severity * np.maximum(offsets, 0)


class CalibratedEnsemble(NamedTuple):
    weights: np.ndarray  # One for each component.
    bias: np.ndarray  # One for each class.

    def combine_logits(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        return sum(map(np.multiply, self.weights, logits), self.bias)

    def adjust_logits(self, counts: np.ndarray, strength: float) -> "CalibratedEnsemble":
        """Logit adjustment: at strength 1, as if all classes were equally common."""
        return self._replace(bias=self.bias + strength * compute_log_imbalance(counts))

    def adjust_for_recall(
        self, logits: Sequence[np.ndarray], targets: np.ndarray, counts: np.ndarray, strength: float
    ) -> "CalibratedEnsemble":
        """Applies logit adjustment at `strength`, and more for severely rare classes.

        Args:
            logits: Each `[texts, classes]`, of the validation texts.
            targets: `[texts, classes]`, their labels.
            counts: `[classes]`, of the training texts.
            strength: `rare_class_boost`; 0 changes nothing.
        """
        adjusted = self.adjust_logits(counts, strength)
        if not (strength and compute_severity(counts).any()):
            return adjusted
        prior_offsets = (_SEVERE_STRENGTH - strength) * compute_log_imbalance(counts)
        offsets = fit_recall_offsets(
            adjusted.combine_logits(logits),
            targets.argmax(axis=1),
            counts,
            prior_offsets,
            _SEVERE_STRENGTH_COUNT,
        )
        adjusted = adjusted._replace(bias=adjusted.bias + offsets)
        # The offsets leave the majority class underconfident; a temperature changes no label.
        scale = fit_inverse_temperature(adjusted.combine_logits(logits), targets)
        return CalibratedEnsemble(scale * adjusted.weights, scale * adjusted.bias)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays under keys that are part of the saved format."""
        return {"weights": self.weights, "bias": self.bias}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "CalibratedEnsemble":
        return cls(arrays["weights"], arrays["bias"])


def fit_ensemble(logits: Sequence[np.ndarray], targets: np.ndarray) -> CalibratedEnsemble:
    """Fits the ensemble's weights and bias by maximum a posteriori estimation.

    Args:
        logits: Of each component, `[texts, classes]`, on held-out texts.
        targets: `[texts, classes]`.

    Returns:
        The ensemble.
    """
    from scipy import optimize, special

    component_count, classes = len(logits), targets.shape[1]
    prior_mean = np.append(_PRIOR_WEIGHTS[component_count], np.zeros(classes))
    stddevs = np.repeat([_WEIGHT_STDDEV, _BIAS_STDDEV], [component_count, classes])

    def compute_loss(values: np.ndarray) -> float:
        combined = CalibratedEnsemble(
            values[:component_count], values[component_count:]
        ).combine_logits(logits)
        negative_log_likelihood = -(targets * special.log_softmax(combined, axis=1)).sum()
        return negative_log_likelihood + (((values - prior_mean) / stddevs) ** 2).sum() / 2

    bounds = [(0, None)] * component_count + [(None, None)] * classes
    values = optimize.minimize(compute_loss, prior_mean, bounds=bounds).x
    return CalibratedEnsemble(values[:component_count], values[component_count:])
