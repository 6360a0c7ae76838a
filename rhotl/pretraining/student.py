"""Builds the shipped network's vocabulary, and distils the teacher's scores into it."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from rhotl.classifier.neural import NeuralClassifier
from rhotl.config import DOMAINS, POLARITY_LABELS, Config, make_config
from rhotl.features.batching import Targets
from rhotl.features.featurizer import (
    EncodedTexts,
    Featurizer,
    TokenizedTexts,
    gather_group_indices,
    segment_with_config,
    tokenize_texts,
)
from rhotl.features.vocabulary import Vocabulary
from rhotl.lexicon.lists import Lexicon, load_builtin_lexicon
from rhotl.metrics import compute_validation_metrics
from rhotl.models.base import EMBEDDING_PARAM, EMBEDDING_STDDEV, Variables
from rhotl.pretraining.corpus import ANNOTATED_SOURCES, Corpus
from rhotl.pretraining.sources import WRITTEN
from rhotl.runtime.context import RunContext
from rhotl.text.normalization import is_han, to_code_points
from rhotl.training.loop import train_network
from rhotl.training.step import init_variables
from rhotl.utils.hashing import hash_value
from rhotl.utils.iteration import factorize_items

MIN_REVIEW_COUNT = 5  # A rarer token could identify a review.
MAX_VOCABULARY_SIZE = 44_000  # With float16 embeddings, the model stays under 12 MB.
_MAX_VALIDATION_ROWS = 10_000

_WRITTEN_REPEATS = 4  # In an epoch. They are few, and the most natural examples of composition.
_RECIPE = {
    "unit": "subword",
    "induce_words": False,
    "ngrams": False,
    "calibrate": False,
    "rare_class_boost": 0.0,
    "batch_size": 512,
    "learning_rate": 0.005,
    "dropout": 0.1,
    "unit_dropout": 0.02,
    "clause_weight": 1.0,
    "polarity_weight": 0.3,
    "averaged_epochs": 0.5,
    "epochs": 3,
}


class LabelWeights(NamedTuple):
    """The weight of a row's own label in its target. The rest is the teacher's."""

    model_written: float
    annotated: float
    rated: float
    uses_unlabelled_rows: bool


ENCODER_WEIGHTS = LabelWeights(0.9, 0.3, 0.25, uses_unlabelled_rows=True)
LINEAR_TEACHER_WEIGHTS = LabelWeights(0.98, 0.8, 0.6, uses_unlabelled_rows=False)


def make_student_config(language: str, **settings: object) -> Config:
    """Returns the recipe of the shipped models, overridden by `settings`."""
    return make_config("default", **{**_RECIPE, "language": language, **settings})


def load_student_lexicon(config: Config) -> Lexicon:
    """Returns the built-in word lists. None is induced, since ratings would induce topic words."""
    return load_builtin_lexicon(str(config.language), DOMAINS)


def tokenize_corpus(corpus: Corpus, config: Config) -> TokenizedTexts:
    """Returns every row of `corpus` as whole words."""
    return tokenize_texts(
        segment_with_config(corpus.texts, config), load_student_lexicon(config), config
    )


def build_vocabulary(words: TokenizedTexts, corpus: Corpus) -> Vocabulary:
    """Returns the words and Chinese characters that most training reviews contain, in order."""
    codes = to_code_points(words.segmented.normalized_text)
    han_indices = np.flatnonzero(is_han(codes))
    tokens = itertools.chain(words.tokens, map(chr, codes[han_indices].tolist()))
    ids, names = factorize_items(tokens)
    rows = words.segmented.get_text_indices(np.append(words.token_starts, han_indices))
    pairs = (ids * len(corpus.texts) + corpus.review_ids[rows])[(corpus.splits == "train")[rows]]
    counts = np.bincount(np.unique(pairs) // len(corpus.texts))
    order = np.argsort(-counts, kind="stable")[: MAX_VOCABULARY_SIZE - 1]
    return Vocabulary(("", *(names[index] for index in order if counts[index] >= MIN_REVIEW_COUNT)))


def mix_targets(
    corpus: Corpus,
    scores: Mapping[str, np.ndarray],
    offsets: np.ndarray,
    label_weights: LabelWeights,
) -> Targets:
    """Mixes each row's label into the teacher's scores.

    Args:
        corpus: The rows and their labels.
        scores: The teacher's probabilities, "texts" `[rows, 3]` and "clauses" `[clauses, 3]`.
        offsets: `[rows + 1]`, the index of each row's first clause.
        label_weights: How far each kind of label overrides the teacher.

    Returns:
        The targets of every row and clause.
    """
    weights = np.select(
        [corpus.is_model_written, np.isin(corpus.sources, ANNOTATED_SOURCES), corpus.is_polar],
        [label_weights.model_written, label_weights.annotated, label_weights.rated],
    )[:, None]
    weights = np.where(corpus.ratings[:, None] == "3", label_weights.rated / 2, weights)
    texts = weights * corpus.targets + (1 - weights) * scores["texts"]
    return propagate_text_targets(texts, scores["clauses"], offsets)


def propagate_text_targets(
    texts: np.ndarray, clauses: np.ndarray, offsets: np.ndarray, mask: np.ndarray | bool = False
) -> Targets:
    """Copies the target of each one-clause text to its clause.

    Args:
        texts: `[texts, 3]`, the text targets.
        clauses: `[clauses, 3]`, the clause targets.
        offsets: `[texts + 1]`, the index of each text's first clause.
        mask: bool `[texts]`, further texts whose target replaces those of all their clauses.

    Returns:
        Both arrays of targets, in float32.
    """
    counts = np.diff(offsets)
    is_replaced = ((counts == 1) | mask).repeat(counts)
    clauses = np.where(is_replaced[:, None], texts.repeat(counts, axis=0), clauses)
    return Targets(texts.astype(np.float32), clauses.astype(np.float32))


def train_student(
    corpus: Corpus,
    encoded: EncodedTexts,
    featurizer: Featurizer,
    scores: Mapping[str, np.ndarray],
    label_weights: LabelWeights,
    run: RunContext,
) -> NeuralClassifier:
    """Trains on the training rows. The loss on the held-out validation sources selects the epoch.

    Args:
        corpus: The rows and their labels.
        encoded: The features of the rows.
        featurizer: What made `encoded`; it holds the result of `make_student_config`.
        scores: The teacher's "texts" and "clauses" probabilities, and its "embeddings" of the
            vocabulary, `[tokens, embedding_size]`.
        label_weights: How far each kind of label overrides the teacher.
        run: Checkpoints and progress.

    Returns:
        The model, with float16 embeddings.
    """
    config = featurizer.config
    targets = mix_targets(corpus, scores, encoded.text_offsets, label_weights)
    has_target = (np.diff(encoded.text_offsets) > 0) & (
        label_weights.uses_unlabelled_rows | (corpus.ratings != "")
    )
    repeats = np.where(corpus.sources == WRITTEN, _WRITTEN_REPEATS, 1)
    rows = np.arange(len(encoded)).repeat(repeats * (has_target & (corpus.splits == "train")))
    clause_rows, _ = gather_group_indices(encoded.text_offsets, rows)
    train_targets = Targets(targets.texts[rows], targets.clauses[clause_rows])
    validation_rows = np.flatnonzero(has_target & (corpus.splits == "validation"))
    validation_rows = validation_rows[:_MAX_VALIDATION_ROWS]
    model = NeuralClassifier(config, POLARITY_LABELS, True, featurizer, {}, has_clause_labels=True)
    variables = jax.tree.map(np.array, init_variables(model.network, config.seed))
    variables["params"][EMBEDDING_PARAM][1:] = EMBEDDING_STDDEV * scores["embeddings"][1:]
    return fit_student(
        dataclasses.replace(model, variables=variables),
        (encoded.take(rows), train_targets),
        (encoded.take(validation_rows), targets.texts[validation_rows]),
        run,
    )


def fit_student(
    model: NeuralClassifier,
    examples: tuple[EncodedTexts, Targets],
    validation: tuple[EncodedTexts, np.ndarray],
    run: RunContext,
) -> NeuralClassifier:
    """Trains `model` from its current variables, with the settings of `model.config`.

    Args:
        model: The initial model.
        examples: The training texts, and their text and clause targets.
        validation: The validation texts, and their targets `[texts, 3]`.
        run: Checkpoints and progress.

    Returns:
        The model of the best epoch, with float16 embeddings.
    """
    config, (encoded, expected) = model.config, validation

    def validate_variables(variables: Variables) -> dict[str, float]:
        candidate = dataclasses.replace(model, variables=variables)
        return compute_validation_metrics(candidate.predict_encoded(encoded), expected)

    digest = hash_value(model.vocabulary.tokens, [examples[0].tokens.ids.tobytes()])
    fingerprint = {**dataclasses.asdict(config), "epochs": None, "data": digest}
    best, _ = train_network(
        model.network, model.variables, examples, validate_variables, config, run, fingerprint
    )
    params = {**best["params"], EMBEDDING_PARAM: best["params"][EMBEDDING_PARAM].astype(np.float16)}
    return dataclasses.replace(model, variables={"params": params})
