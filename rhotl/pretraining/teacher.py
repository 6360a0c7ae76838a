"""Tunes the teacher, and has it score the corpus, its clauses and its words."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from rhotl.datasets.dataset import Examples
from rhotl.pretraining.corpus import ANNOTATED_SOURCES, Corpus
from rhotl.pretraining.sources import GENERATED, WRITTEN
from rhotl.text.normalization import normalize_text
from rhotl.text.segmentation import extract_substrings
from rhotl.utils.iteration import factorize_items, iter_chunks

if TYPE_CHECKING:
    from rhotl.distillation.teacher import TeacherEncoder

logger = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 5_000_000
# Rows of each kind in the second stage, so that no kind dominates the loss.
_RATED_ROW_COUNT, _GENERATED_ROW_COUNT, _MAX_ANNOTATED_ROWS = 30_000, 25_000, 15_000
_WRITTEN_REPEATS = 3


def tune_teacher(encoder: "TeacherEncoder", corpus: Corpus, annotated: Examples, seed: int) -> None:
    """Tunes on the ratings, then on labels that define the neutral class and composition.

    Args:
        encoder: A pretrained encoder with a head of three classes.
        corpus: Only its training rows are used.
        annotated: Further texts and clauses that annotators labelled.
        seed: Seeds the sampling of the second stage.
    """
    rng = np.random.default_rng(seed)
    is_annotated = np.isin(corpus.sources, ANNOTATED_SOURCES)
    is_rated = (corpus.ratings != "") & ~corpus.is_model_written & ~is_annotated
    sample_rows = functools.partial(corpus.sample_examples, split="train", rng=rng)

    samples = [
        sample_rows(is_rated & corpus.is_polar, count=_RATED_ROW_COUNT),
        sample_rows(corpus.sources == GENERATED, count=_GENERATED_ROW_COUNT),
        *[sample_rows(corpus.sources == WRITTEN)] * _WRITTEN_REPEATS,
        *(
            sample_rows(corpus.sources == name, count=_MAX_ANNOTATED_ROWS)
            for name in ANNOTATED_SOURCES
        ),
    ]
    stages = (sample_rows(is_rated), 1), (sum(samples, annotated), 2)
    for examples, epochs in stages:
        texts = list(map(normalize_text, examples.texts))
        encoder.fit(Examples(texts, examples.targets), epochs, on_progress=lambda _: None)


def score_spans(encoder: "TeacherEncoder", text: str, spans: np.ndarray) -> np.ndarray:
    """Returns the class probabilities `[spans, 3]` of the `spans` of a normalized `text`."""
    rows, texts = factorize_items(extract_substrings(text, *spans.T))
    logger.info(f"Scoring {len(texts):,} distinct texts.")
    logits = np.vstack(list(map(encoder.compute_logits, iter_chunks(texts, _CHUNK_CHARACTERS))))
    return special.softmax(logits, axis=1).astype(np.float16)[rows]


def embed_tokens(
    encoders: Sequence[Callable[[Sequence[str]], np.ndarray]], tokens: Sequence[str], size: int
) -> np.ndarray:
    """Computes initial embeddings as the principal components of the encoders' outputs.

    Args:
        encoders: Functions from texts to `[texts, features]`.
        tokens: The vocabulary.
        size: The embedding size.

    Returns:
        float16 `[tokens, size]`, with a standard deviation of 1.
    """
    views = [encode([f" {token}" for token in tokens]) for encode in encoders]
    views = [view - view.mean(axis=0) for view in views]
    features = np.hstack([view / np.linalg.norm(view, axis=1, keepdims=True) for view in views])
    variances, directions = np.linalg.eigh(features.T @ features)
    # Half-way whitening: the first few components would otherwise dominate the variance.
    vectors = features @ directions[:, -size:] / np.maximum(variances[-size:], 1e-6) ** 0.35
    return (vectors / vectors.std()).astype(np.float16)
