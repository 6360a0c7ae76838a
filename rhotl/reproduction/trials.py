"""Trains and scores one trial."""

import functools
import time

import jax
import numpy as np

from rhotl import metrics
from rhotl.classifier.neural import NeuralClassifier
from rhotl.embeddings.model import load_embeddings
from rhotl.reproduction.cache import StudyInputs
from rhotl.reproduction.study import Trial, TrialResult
from rhotl.runtime.vmap_group import VmapGroup
from rhotl.training.embedding_init import EmbeddingCache
from rhotl.training.fit import fit_classifier
from rhotl.training.resources import TrainingResources

# A study has at most two embedding files: the plain one and the one with senses.
_load_embeddings = functools.lru_cache(maxsize=2)(load_embeddings)


@functools.lru_cache(maxsize=32)  # A ten-fold study cycles through 30 splits.
def _get_embedding_cache(dataset: str, fold: tuple[int, int] | None, seed: int) -> EmbeddingCache:
    """Trials on one split differ mostly in settings that Skip-gram does not depend on."""
    return {}


def run_trial(
    trial: Trial, inputs: StudyInputs, vmap_group: VmapGroup | None = None
) -> TrialResult:
    """Fits the model of `trial`, and evaluates it on the test texts.

    Args:
        trial: The data set, fold and settings.
        inputs: The study's data sets and embedding files.
        vmap_group: Other trials whose training steps are vectorized with this trial's.

    Returns:
        The metrics and predictions.
    """
    dataset, flag = inputs.load_trial_dataset(trial), trial.embeddings_flag
    embeddings = _load_embeddings(inputs.embeddings[flag].path) if flag else None
    start_time = time.monotonic()
    fitted = fit_classifier(
        dataset,
        trial.config,
        TrainingResources(embeddings=embeddings),
        bucket_shapes=True,
        embedding_cache=_get_embedding_cache(trial.dataset, trial.fold, trial.config.seed),
        vmap_group=vmap_group,
    )
    model, classes = fitted.classifier, dataset.test.classes
    probabilities = model.predict_proba(dataset.test.texts)
    rho, device = None, "cpu"
    if isinstance(model, NeuralClassifier):
        rho = model.variables["params"].get("rho_hot", {}).get("rho")
        device = jax.devices()[0].device_kind
    return TrialResult(
        dataset=trial.dataset,
        fold=trial.fold,
        settings=trial.settings,
        validation=fitted.validation_metrics,
        test=metrics.compute_metrics(classes, probabilities, dataset.labels),
        classes=classes.tolist(),
        predictions=np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(1)).tolist(),
        rho=None if rho is None else float(rho),
        epochs=len(fitted.history),
        seconds=round(time.monotonic() - start_time, 2),
        device=device,
    )
