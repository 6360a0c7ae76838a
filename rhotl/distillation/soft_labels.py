"""Builds the student's soft labels from the teacher's logits."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from rhotl.datasets.dataset import Dataset, Examples
from rhotl.datasets.splits import find_overlaps, is_substring_of
from rhotl.text.normalization import get_deduplication_key
from rhotl.text.segmentation import split_clauses

logger = logging.getLogger(__name__)

_LABEL_WEIGHT = 0.5  # In a training text's target; the rest is the teacher's.


def select_teacher_examples(dataset: Dataset) -> Examples:
    """Returns the training examples of `dataset` that are no validation or test text."""
    held_out = set(map(get_deduplication_key, _get_held_out_texts(dataset)))
    texts = dataset.train.texts
    return dataset.train.take(
        i for i, text in enumerate(texts) if get_deduplication_key(text) not in held_out
    )


def add_soft_labels(
    dataset: Dataset,
    unlabelled: Sequence[str],
    language: str,
    compute_logits: Callable[[Sequence[str]], np.ndarray],
) -> Dataset:
    """Adds the teacher's probabilities to the targets.

    Args:
        dataset: A data set whose validation texts are already held out.
        unlabelled: Further texts for the teacher to label.
        language: "zh" or "en".
        compute_logits: Maps texts to the teacher's logits, `[texts, classes]`.

    Returns:
        `dataset` with soft labels for its training texts, its clauses and `unlabelled`.
    """
    labelled = select_teacher_examples(dataset)
    extra = _filter_unlabelled_texts(unlabelled, dataset, language)
    clauses = _find_unlabelled_clauses(dataset)
    texts = [*labelled.texts, *extra, *clauses]
    targets = special.softmax(compute_logits(texts), axis=1)
    targets[: len(labelled)] += _LABEL_WEIGHT * (labelled.targets - targets[: len(labelled)])
    scored, count = Examples(texts, targets), len(labelled) + len(extra)
    return dataclasses.replace(
        dataset,
        train=scored.take(range(count)),
        clauses=dataset.clauses + scored.take(range(count, len(texts))),
    )


def _filter_unlabelled_texts(
    unlabelled: Sequence[str], dataset: Dataset, language: str
) -> list[str]:
    new = _deduplicate_texts(unlabelled, known=dataset.train.texts)
    kept = list(
        itertools.compress(new, ~find_overlaps(new, _get_held_out_texts(dataset), language))
    )
    if unlabelled:
        logger.info(
            f"Unlabelled texts: {len(kept):,} used; {len(unlabelled) - len(new):,} are repeats, "
            f"and {len(new) - len(kept):,} overlap validation or test texts."
        )
    return kept


def _find_unlabelled_clauses(dataset: Dataset) -> list[str]:
    clauses = [clause for text in dataset.train.texts for clause in split_clauses(text)]
    new = _deduplicate_texts(clauses, known=dataset.clauses.texts)
    return list(itertools.compress(new, ~is_substring_of(new, _get_held_out_texts(dataset))))


def _deduplicate_texts(texts: Sequence[str], known: Sequence[str]) -> list[str]:
    known_keys = set(map(get_deduplication_key, known))
    by_key = {get_deduplication_key(text): text for text in texts}
    return [text for key, text in by_key.items() if key and key not in known_keys]


def _get_held_out_texts(dataset: Dataset) -> list[str]:
    return [*dataset.validation.texts, *dataset.test.texts]
