"""Trains the aspect tagging head on a shipped network, from annotated texts and weak labels."""

import functools
import logging
import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Array, Float

from rhotl.aspects.head import BEGIN, INSIDE, OUTSIDE, AspectHead, compute_frozen_features
from rhotl.classifier.neural import NeuralClassifier
from rhotl.features.featurizer import ClauseFeatures, EncodedTexts, TokenFeatures
from rhotl.features.packing import (
    Batch,
    BatchShape,
    PackedShape,
    PackingPlan,
    assign_positions,
    make_empty_batch,
    pack_batch,
    scatter_values,
)
from rhotl.features.vocabulary import UNKNOWN_ID
from rhotl.inference import ScoredTexts
from rhotl.models.base import Network, Variables
from rhotl.pretraining.aspect_sources import TaggedText
from rhotl.pretraining.weak_labels import find_weak_terms
from rhotl.text.normalization import to_code_points
from rhotl.utils.filesystem import write_atomically
from rhotl.utils.hashing import hash_value
from rhotl.utils.iteration import iter_chunks

logger = logging.getLogger(__name__)

_SHAPE = BatchShape(PackedShape(48, 64), PackedShape(32, 16), 256)
_MAX_FILL_FRACTION = 0.95
_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP_FRACTION = 0.006, 0.03, 0.05
_TOKEN_DROPOUT_RATE = 0.02
# A new domain's terms must be found by their context. A higher rate did not help in Chinese.
_TERM_DROPOUT_RATES = {"zh": 0.03, "en": 0.1}
_COMMA_DROPOUT_RATE = 0.15  # Joining clauses makes examples of two opinions in one.
_CLAUSE_TARGET_WEIGHT = 0.05  # Outside terms, a token learns the polarity of its clause.
_WEAK_LABEL_WEIGHT, _UNDECIDED_WEIGHT = 0.5, 0.1  # An annotated token has 1.
_CHUNK_CHARACTERS = 500_000


class TokenTargets(NamedTuple):
    """Each is `[tokens, 3]`: a distribution, scaled by its weight in the loss."""

    tags: np.ndarray  # Outside, begin and inside.
    polarities: np.ndarray  # Negative, neutral and positive.


class TaggedExamples(NamedTuple):
    encoded: EncodedTexts
    targets: TokenTargets
    ends_in_comma: np.ndarray  # [clauses]


def encode_examples(
    model: NeuralClassifier, examples: Sequence[TaggedText], unlabelled_texts: Sequence[str] = ()
) -> TaggedExamples:
    """Converts texts to the tokens of `model`, with a target for each token.

    Args:
        model: a shipped model.
        examples: texts with marked terms. A repeated one has more weight.
        unlabelled_texts: reviews, whose terms `find_weak_terms` marks.

    Returns:
        The features and token targets of all texts.
    """
    tagged_chunks = iter_chunks(examples, _CHUNK_CHARACTERS, lambda example: len(example.text))
    chunks = [
        *(_encode_tagged_texts(model, chunk) for chunk in tagged_chunks),
        *(
            _encode_reviews(model, chunk)
            for chunk in iter_chunks(unlabelled_texts, _CHUNK_CHARACTERS)
        ),
    ]
    encoded, targets, commas = zip(*chunks, strict=True)
    return TaggedExamples(
        sum(encoded[1:], encoded[0]),
        TokenTargets(*map(np.vstack, zip(*targets, strict=True))),
        np.concatenate(commas),
    )


def train_head(
    model: NeuralClassifier, examples: TaggedExamples, epochs: int, seed: int = 0
) -> Variables:
    """Trains an `AspectHead` on a frozen network.

    Args:
        model: A shipped model.
        examples: The result of `encode_examples`.
        epochs: The number of passes over them.
        seed: Seeds the initialization, augmentation and batches.

    Returns:
        The parameters of the head.
    """
    rng, key, head = np.random.default_rng(seed), jax.random.key(seed), AspectHead()
    variables, batch = jax.device_put(model.variables), make_empty_batch(_SHAPE)
    params = _initialize_head(model.network, head, variables, key, batch)
    opt_state = _make_optimizer(_LEARNING_RATE).init(params)
    for epoch in range(epochs):
        encoded, targets = _augment_examples(examples, str(model.config.language), rng)
        plans, losses = list(_plan_batches(encoded, rng)), []
        for index, plan in enumerate(plans):
            progress = (epoch + (index + 0.5) / len(plans)) / epochs
            learning_rate = _LEARNING_RATE * min(progress / _WARMUP_FRACTION, 1 - progress)
            packed_targets = [
                scatter_values(column[plan.token_indices], plan.token_positions, _SHAPE.tokens)
                for column in targets
            ]
            inputs = pack_batch(encoded, plan), TokenTargets(*packed_targets), learning_rate
            params, opt_state, key, loss = _train_step(
                model.network, head, variables, params, opt_state, key, *inputs
            )
            losses.append(float(loss))
        logger.info(f"Aspect head, epoch {epoch + 1} of {epochs}: loss {np.mean(losses):.4f}")
    return params


def save_head(params: Variables, model: NeuralClassifier, path: pathlib.Path) -> None:
    """Writes `params` as float16, with the digest of the network that they belong to."""
    arrays = traverse_util.flatten_dict(params, sep="/")
    arrays = {name: np.array(array, np.float16, order="C") for name, array in arrays.items()}
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays, {"network": hash_network(model)}))


def hash_network(model: NeuralClassifier) -> str:
    """Returns a digest of the weights that a head depends on."""
    return hash_value(
        model.vocabulary.tokens,
        [np.asarray(leaf, np.float32).tobytes() for leaf in jax.tree.leaves(model.variables)],
    )


def _encode_tagged_texts(model: NeuralClassifier, examples: Sequence[TaggedText]) -> TaggedExamples:
    """A token belongs to the term that covers its middle character."""
    scored = model.score_texts([example.text for example in examples])
    tokenized, text_starts = scored.tokenized, scored.tokenized.segmented.source_starts
    spans = np.stack([tokenized.token_starts, tokenized.token_ends], axis=1)
    middles = (tokenized.segmented.repaired.map_to_source(spans).sum(axis=1) - 1) // 2
    terms = np.array(
        [(row, *term) for row, each in enumerate(examples) for term in each.terms], int
    )
    rows, term_spans, classes = np.split(terms.reshape(-1, 4), [1, 3], axis=1)
    token_spans = middles.searchsorted(term_spans + text_starts[rows])
    return _make_examples(scored, token_spans, np.eye(3)[classes[:, 0]], np.ones(len(middles)))


def _encode_reviews(model: NeuralClassifier, texts: Sequence[str]) -> TaggedExamples:
    """A weakly labelled term takes the polarity of its clause."""
    scored = model.score_texts(texts)
    word_spans, is_undecided = find_weak_terms(scored, str(model.config.language))
    word_of_token = scored.tokenized.word_of_token
    token_spans = word_of_token.searchsorted(word_spans)
    clauses = scored.encoded.clause_offsets.searchsorted(token_spans[:, 0], side="right") - 1
    polarities = _WEAK_LABEL_WEIGHT * scored.clause_probabilities[clauses]
    tag_weights = np.where(is_undecided[word_of_token], _UNDECIDED_WEIGHT, _WEAK_LABEL_WEIGHT)
    return _make_examples(scored, token_spans, polarities, tag_weights)


def _make_examples(
    scored: ScoredTexts, spans: np.ndarray, term_polarities: np.ndarray, tag_weights: np.ndarray
) -> TaggedExamples:
    """Builds the targets from the terms' token `spans`, `[terms, 2]`, and weights `[tokens]`."""
    tokenized, encoded = scored.tokenized, scored.encoded
    polarities = scored.clause_probabilities.repeat(np.diff(encoded.clause_offsets), axis=0)
    polarities *= _CLAUSE_TARGET_WEIGHT
    tags = np.full(len(polarities), OUTSIDE)
    for (start, end), polarity in zip(spans.tolist(), term_polarities, strict=True):
        if start < end:
            tags[start], tags[start + 1 : end] = BEGIN, INSIDE
            polarities[start:end] = polarity / (end - start)
    targets = np.eye(3)[tags] * tag_weights[:, None], polarities
    codes = to_code_points(tokenized.segmented.normalized_text)[tokenized.token_starts]
    ends_in_comma = codes[encoded.clause_offsets[1:] - 1] == ord(",")
    return TaggedExamples(encoded, TokenTargets(*np.array(targets, np.float32)), ends_in_comma)


def _augment_examples(
    examples: TaggedExamples, language: str, rng: np.random.Generator
) -> tuple[EncodedTexts, TokenTargets]:
    """Drops some commas, which joins their clauses, and masks some tokens."""
    encoded, clause_count = examples.encoded, len(examples.ends_in_comma)
    is_joined = examples.ends_in_comma & (rng.random(clause_count) < _COMMA_DROPOUT_RATE)
    is_joined &= ~np.isin(np.arange(clause_count) + 1, encoded.text_offsets)
    is_kept = np.ones(encoded.clause_offsets[-1], bool)
    is_kept[encoded.clause_offsets[1:][is_joined] - 1] = False
    is_first = np.append(True, ~is_joined)  # With an entry for the end of the last clause.
    ids, cues, parts_of_speech = (column[is_kept] for column in encoded.tokens)
    is_term = examples.targets.tags[is_kept, OUTSIDE] == 0
    rates = np.where(is_term, _TERM_DROPOUT_RATES[language], _TOKEN_DROPOUT_RATE)
    ids = np.where(rng.random(len(ids)) < rates, UNKNOWN_ID, ids)
    first_conjunctions, last_conjunctions = encoded.clauses
    augmented = EncodedTexts(
        TokenFeatures(ids, cues, parts_of_speech),
        ClauseFeatures(first_conjunctions[is_first[:-1]], last_conjunctions[~is_joined]),
        np.append(0, is_kept.cumsum())[encoded.clause_offsets[is_first]],
        is_first.cumsum()[encoded.text_offsets] - 1,
    )
    return augmented, TokenTargets(*(column[is_kept] for column in examples.targets))


def _plan_batches(encoded: EncodedTexts, rng: np.random.Generator) -> Iterator[PackingPlan]:
    """Shuffles the texts into batches, leaving out those that do not fit `_SHAPE`."""
    sizes = encoded.compute_sizes()
    fits = sizes.max_clause_lengths <= _SHAPE.tokens.sequence_length
    fits &= sizes.clause_counts <= _SHAPE.clauses.sequence_length
    rows = rng.permutation(np.flatnonzero(fits))
    token_offsets, start = np.append(0, sizes.token_counts[rows].cumsum()), 0
    while start < len(rows):
        limit = token_offsets[start] + _MAX_FILL_FRACTION * _SHAPE.tokens.size
        end = token_offsets.searchsorted(limit) - 1
        while not (plan := assign_positions(encoded, rows[start:end], _SHAPE)):
            end -= 1 + (end - start) // 16
        yield plan
        start = end


def _make_optimizer(learning_rate: float) -> optax.GradientTransformation:
    adamw = optax.adamw(learning_rate, weight_decay=_WEIGHT_DECAY)
    return optax.chain(optax.clip_by_global_norm(1.0), adamw)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialize_head(
    network: Network, head: AspectHead, variables: Variables, key: Array, batch: Batch
) -> Variables:
    return head.init(key, batch, compute_frozen_features(network, variables, batch))["params"]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _train_step(
    network: Network,
    head: AspectHead,
    variables: Variables,
    params: Variables,
    opt_state: optax.OptState,
    key: Array,
    batch: Batch,
    targets: TokenTargets,
    learning_rate: float,
) -> tuple[Variables, optax.OptState, Array, Float[Array, ""]]:
    features = compute_frozen_features(network, variables, batch)
    key, dropout_key = jax.random.split(key)

    def compute_loss(params: Variables) -> Float[Array, ""]:
        outputs = head.apply(
            {"params": params}, batch, features, True, rngs={"dropout": dropout_key}
        )
        # Padding has targets of zeros, so it adds nothing.
        losses = map(optax.softmax_cross_entropy, outputs, targets)
        return jnp.mean(sum(losses))

    loss, gradients = jax.value_and_grad(compute_loss)(params)
    updates, opt_state = _make_optimizer(learning_rate).update(gradients, opt_state, params)
    return optax.apply_updates(params, updates), opt_state, key, loss
