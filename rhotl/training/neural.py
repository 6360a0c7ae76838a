"""Fits a neural classifier: its featurizer, network, n-gram model and calibration."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from rhotl.baselines.ngrams import NgramModel
from rhotl.classifier.calibration import fit_ensemble
from rhotl.classifier.neural import NeuralClassifier
from rhotl.config import Config
from rhotl.datasets.dataset import Dataset, Examples
from rhotl.errors import RhotlError
from rhotl.features.batching import Targets, join_clause_labels, merge_duplicate_clauses
from rhotl.features.bucketing import pad_vocabulary
from rhotl.features.featurizer import EncodedTexts, Featurizer, TokenizedTexts, split_subwords
from rhotl.features.vocabulary import UNKNOWN_ID, Vocabulary
from rhotl.inference import softmax
from rhotl.lexicon.lists import Lexicon
from rhotl.metrics import compute_validation_metrics
from rhotl.models.base import EMBEDDING_PARAM, Network, Variables, to_head_targets
from rhotl.models.registry import make_network
from rhotl.runtime.compilation import limit_compiled_code
from rhotl.runtime.context import RunContext
from rhotl.runtime.devices import require_usable_backend
from rhotl.runtime.vmap_group import VmapGroup
from rhotl.text.normalization import get_deduplication_key
from rhotl.training.callbacks import EpochResult
from rhotl.training.embedding_init import (
    EmbeddingCache,
    EmbeddingMatrix,
    InitialEmbeddings,
    match_embeddings,
    pretrain_embeddings,
)
from rhotl.training.fine_tuning import adapt_variables, compute_class_mixture
from rhotl.training.lexicon import fit_lexicon
from rhotl.training.loop import History, train_network
from rhotl.training.resources import BASE_MODEL_KEY, TrainingResources
from rhotl.training.step import init_variables
from rhotl.utils.hashing import hash_value

logger = logging.getLogger(__name__)


def fit_network(
    dataset: Dataset,
    config: Config,
    resources: TrainingResources,
    run: RunContext,
    class_counts: np.ndarray,
    *,
    bucket_shapes: bool = False,
    embedding_cache: EmbeddingCache | None = None,
    vmap_group: VmapGroup | None = None,
) -> tuple[NeuralClassifier, History]:
    """Trains on the texts and clauses of `dataset`; validation selects the epoch and calibrates.

    Args:
        dataset: With validation texts.
        config: With its language and unit resolved.
        resources: Word lists, embeddings and base model.
        run: Checkpoints, progress and stop requests.
        class_counts: `[classes]`, of the given labels, without a teacher's.
        bucket_shapes: As for `fit_classifier`.
        embedding_cache: As for `fit_classifier`.
        vmap_group: As for `fit_classifier`.

    Returns:
        The classifier, and the metrics of each epoch.
    """
    require_usable_backend()
    if vmap_group is None:  # `run_vmapped` has done this, before any thread was tracing.
        limit_compiled_code()
    texts, clauses = _select_examples(dataset, config)
    featurizer, tokenized = _fit_tokenization(texts, clauses, dataset, config, resources)
    initial = _get_initial_embeddings(
        tokenized, len(dataset.train), config, resources, run, embedding_cache
    )
    config = dataclasses.replace(config, embedding_size=initial.vectors.shape[1])
    featurizer = dataclasses.replace(featurizer, config=config, disambiguator=initial.disambiguator)
    tokenized = featurizer.assign_senses(tokenized)
    featurizer, tokenized = _fit_vocabulary(featurizer, tokenized, initial)
    encoded = featurizer.encode(tokenized)

    used_rows = np.union1d(UNKNOWN_ID, encoded.tokens.ids)
    if bucket_shapes:
        vocabulary, used_rows = pad_vocabulary(featurizer.vocabulary, used_rows)
        featurizer = dataclasses.replace(featurizer, vocabulary=vocabulary)
    network = make_network(config, len(used_rows), len(dataset.labels), resources.network_class)
    variables, vectors = _initialize_variables(
        network, featurizer, used_rows, initial, dataset, resources.base_model
    )
    matrix = EmbeddingMatrix(vectors, used_rows, config.static)
    _, validation = featurizer.featurize_texts(dataset.validation.texts)

    def build_classifier(trained: Variables) -> NeuralClassifier:
        return NeuralClassifier(
            config,
            dataset.labels,
            dataset.ordered,
            featurizer,
            matrix.to_inference_variables(trained),
            has_clause_labels=len(clauses) > 0,
            network_class=resources.network_class,
        )

    def validate_variables(trained: Variables) -> dict[str, float]:
        model = build_classifier(trained)
        (logits,) = model.compute_component_logits([validation], len(validation))
        return compute_validation_metrics(softmax(logits), dataset.validation.targets)

    def run_callbacks(history: History, trained: Variables) -> bool:
        if not resources.callbacks:
            return False
        result = EpochResult(len(history), dict(history[-1]), build_classifier(trained))
        stop_requests = [callback(result) for callback in resources.callbacks]
        return any(stop_requests)

    inputs, targets = join_clause_labels(tokenized, matrix.remap_token_ids(encoded), texts, clauses)
    best, history = train_network(
        network,
        matrix.to_training_variables(variables),
        (inputs, Targets(*(to_head_targets(config.head, level) for level in targets))),
        validate_variables,
        config,
        run,
        compute_run_fingerprint(dataset, config, resources, featurizer.lexicon, initial),
        is_fine_tuning=resources.base_model is not None,
        optimizer=resources.optimizer,
        on_epoch_end=run_callbacks,
        bucket_shapes=bucket_shapes,
        vmap_group=vmap_group,
    )
    model = build_classifier(best)
    if config.ngrams:
        ngrams = NgramModel.fit(featurizer.to_ngram_tokens(encoded), (texts + clauses).targets)
        model = dataclasses.replace(model, ngrams=ngrams)
    return _calibrate_model(model, validation, dataset.validation.targets, class_counts), history


def compute_run_fingerprint(
    dataset: Dataset,
    config: Config,
    resources: TrainingResources,
    lexicon: Lexicon,
    initial: InitialEmbeddings,
) -> dict[str, Any]:
    """Collects the values that must be unchanged for a checkpoint to be resumed.

    Args:
        dataset: The training, clause and validation splits are hashed.
        config: The settings.
        resources: The base model, the embeddings and any custom code.
        lexicon: The word lists as used.
        initial: The initial embeddings.

    Returns:
        The fingerprint, whose keys are part of the checkpoint format.
    """
    splits = dataset.train, dataset.clauses, dataset.validation
    base_arrays = jax.tree.leaves(resources.base_model and resources.base_model.variables)
    data = [*(split.to_bytes() for split in splits), *(array.tobytes() for array in base_arrays)]
    # A checkpoint without stored embeddings repeats Skip-gram, which is inexact on a GPU. That is
    # harmless unless senses depend on them, because the checkpoint restores every row.
    arrays = [initial.vectors] if resources.embeddings or initial.disambiguator else []
    arrays += initial.disambiguator.to_arrays().values() if initial.disambiguator else ()
    fingerprint = {
        **dataclasses.asdict(config),
        BASE_MODEL_KEY: resources.hash_initial_weights()[0],
        "the custom code": resources.describe_customization(),
        "the digest of the data": hash_value((dataset.labels, lexicon.to_json()), data, 16),
        "the digest of the vectors": hash_value(initial.tokens, (a.tobytes() for a in arrays), 16),
    }
    del fingerprint["epochs"], fingerprint["patience"]  # A finished run may be extended.
    return fingerprint


def _select_examples(dataset: Dataset, config: Config) -> tuple[Examples, Examples]:
    """Returns texts and clauses. With no clause level, each new clause is an additional text."""
    empty = dataset.clauses.take([])
    clauses = merge_duplicate_clauses(dataset.clauses) if config.use_clauses else empty
    if config.spec.has_clause_level or not len(clauses):
        return dataset.train, clauses
    text_keys = set(map(get_deduplication_key, dataset.train.texts))
    keys = map(get_deduplication_key, clauses.texts)
    rows = (row for row, key in enumerate(keys) if key not in text_keys)
    return dataset.train + clauses.take(rows), empty


def _fit_tokenization(
    texts: Examples,
    clauses: Examples,
    dataset: Dataset,
    config: Config,
    resources: TrainingResources,
) -> tuple[Featurizer, TokenizedTexts]:
    """Fits the lexicon, and tokenizes `texts` followed by `clauses`."""
    base_model = resources.base_model
    featurizer = Featurizer(
        config, vocabulary=base_model.vocabulary if base_model else Vocabulary()
    )
    segmented = featurizer.segment(texts.texts, clauses.texts)
    if config.spec.uses_lexicon:  # Otherwise listed words would only change word boundaries.
        lexicon = fit_lexicon(segmented, (texts + clauses).targets, dataset, config, resources)
        featurizer = dataclasses.replace(featurizer, lexicon=lexicon)
    elif resources.user_words:
        logger.warning(f"Your lexicon is not used: {config.model} reads no cues. Try cnn_lex.")
    return featurizer, featurizer.tokenize(segmented)


def _get_initial_embeddings(
    tokenized: TokenizedTexts,
    text_count: int,
    config: Config,
    resources: TrainingResources,
    run: RunContext,
    cache: EmbeddingCache | None,
) -> InitialEmbeddings:
    """Returns the embeddings of the base model, of the user, or of Skip-gram on the texts."""
    if base_model := resources.base_model:
        return InitialEmbeddings(
            list(base_model.vocabulary.tokens),
            base_model.variables["params"][EMBEDDING_PARAM],
            base_model.featurizer.disambiguator,
        )
    embeddings = resources.embeddings
    if not embeddings and (config.pretrain or config.senses):
        embeddings = pretrain_embeddings(tokenized, text_count, config, run, cache)
    if embeddings:
        return match_embeddings(embeddings, tokenized.tokens, config.senses)
    if config.static:
        logger.warning("--static keeps random vectors; give --embeddings or --pretrain as well.")
    return InitialEmbeddings([], np.zeros((0, config.embedding_size), np.float32))


def _fit_vocabulary(
    featurizer: Featurizer, tokenized: TokenizedTexts, initial: InitialEmbeddings
) -> tuple[Featurizer, TokenizedTexts]:
    """Appends the unknown training tokens, and then those that have an initial embedding."""
    tokens: Iterable[str] = tokenized.tokens
    if tokenized.subword_ids is not None:  # "goooood" already has the id of "good".
        tokens = itertools.compress(tokens, tokenized.subword_ids == UNKNOWN_ID)
    vocabulary = featurizer.vocabulary.add_tokens(tokens).add_tokens(initial.tokens)
    if tokenized.subword_ids is not None:
        tokenized = split_subwords(tokenized, vocabulary)
    return dataclasses.replace(featurizer, vocabulary=vocabulary), tokenized


def _initialize_variables(
    network: Network,
    featurizer: Featurizer,
    used_rows: np.ndarray,
    initial: InitialEmbeddings,
    dataset: Dataset,
    base_model: NeuralClassifier | None,
) -> tuple[Variables, np.ndarray]:
    """Returns the initial variables, and the full embedding matrix `[vocabulary, size]`."""
    config, vocabulary = featurizer.config, featurizer.vocabulary
    # Every layer of a built-in base model can be converted, so compiling an initializer is wasted.
    is_convertible = base_model is not None and base_model.network_class is None
    variables = {} if is_convertible else _init_random_variables(network, config.seed)
    vectors = np.zeros((len(vocabulary), config.embedding_size), np.float32)
    if base_model is None:  # The unknown token starts at zero.
        vectors[used_rows[1:]] = variables["params"][EMBEDDING_PARAM][1:]
    else:  # A new token starts as the unknown token, so it does not change the base model.
        vectors[:] = initial.vectors[UNKNOWN_ID]
        mixture = compute_class_mixture(dataset, base_model)
        has_class_heads = config.head == "softmax"  # A score head is the same for any classes.
        base = base_model.variables
        variables = adapt_variables(base, variables, mixture) if has_class_heads else base
    vectors[vocabulary.encode_tokens(initial.tokens)] = initial.vectors
    return variables, vectors


def _init_random_variables(network: Network, seed: int) -> Variables:
    variables = jax.tree.map(np.array, init_variables(network, seed))
    if EMBEDDING_PARAM not in variables.get("params", {}):
        raise RhotlError(
            f"{type(network).__name__} must take its embeddings from self.get_embedding_matrix()."
        )
    return variables


def _calibrate_model(
    model: NeuralClassifier, validation: EncodedTexts, targets: np.ndarray, class_counts: np.ndarray
) -> NeuralClassifier:
    config = model.config
    if not (config.ngrams or config.calibrate or config.rare_class_boost):
        return model
    rows = slice(None if config.calibrate else 0)
    logits = [each[rows] for each in model.compute_component_logits([validation], len(validation))]
    ensemble = fit_ensemble(logits, targets[rows]).adjust_for_recall(
        logits, targets[rows], class_counts, config.rare_class_boost
    )
    return dataclasses.replace(model, ensemble=ensemble)
