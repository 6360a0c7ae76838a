"""The loss of a batch, and its gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from rhotl import losses
from rhotl.config import StepConfig
from rhotl.features.batching import LabelledBatch
from rhotl.features.vocabulary import UNKNOWN_ID
from rhotl.lexicon.lists import Cue, is_polar
from rhotl.models.base import (
    Network,
    NetworkOutputs,
    Variables,
    get_clause_text_segments,
    get_token_clause_segments,
    get_token_text_segments,
)


class StepHyperparameters(NamedTuple):
    """Traced arguments of a step, so that a sweep compiles once. None disables a term."""

    learning_rate: float
    clause_weight: float
    flip_weight: float
    batch_size: int
    l2: float | None
    polarity_weight: float | None
    unit_dropout: float | None
    ema_steps: float

    @classmethod
    def from_config(cls, config: StepConfig, steps_per_epoch: int) -> "StepHyperparameters":
        return cls(
            learning_rate=float(config.learning_rate),
            clause_weight=float(config.clause_weight),
            flip_weight=float(config.flip_weight),
            batch_size=config.batch_size,
            l2=float(config.l2) or None,
            polarity_weight=float(config.polarity_weight) or None,
            unit_dropout=float(config.unit_dropout) or None,
            ema_steps=max(1.0, float(config.averaged_epochs * steps_per_epoch)),
        )


def compute_loss_terms(
    outputs: NetworkOutputs, batch: LabelledBatch, hyperparameters: StepHyperparameters
) -> losses.LossTerms:
    """Computes the terms of Eq. 13.

    Args:
        outputs: The network's outputs for `batch`. A term whose logits are None is zero.
        batch: The inputs and targets; a row of zeros is unlabelled.
        hyperparameters: The weights of the terms.

    Returns:
        The terms, each `[texts]`.
    """
    inputs, targets = batch
    texts = get_clause_text_segments(inputs)
    sentence = losses.sentence_loss(outputs.text_logits, targets.texts, targets.texts.any(-1))
    clause = flip = jnp.zeros_like(sentence)
    if outputs.clause_logits is not None:
        is_labelled = targets.clauses.any(-1)
        clause = losses.clause_loss(
            outputs.clause_logits, targets.clauses, is_labelled, text_of_clause=texts
        )
    if outputs.keep_logits is not None:
        flip = losses.flip_loss(
            outputs.keep_logits,
            clause_of_unit=get_token_clause_segments(inputs),
            text_of_clause=losses.Segments(texts.ids.ravel(), texts.count),
        )
    return losses.combined_loss(
        sentence,
        clause,
        flip,
        clause_weight=hyperparameters.clause_weight,
        flip_weight=hyperparameters.flip_weight,
    )


def compute_polarity_loss(keep_logits: Array, batch: LabelledBatch) -> Array:
    """Computes the auxiliary loss of the flipping gate σ1 at polar words.

    The target is the probability that the clause's label, or else the text's, has the word's
    polarity. The classes must be ordered from negative to positive.

    Args:
        keep_logits: `[time, rows]`, the logits of σ1.
        batch: The inputs and targets.

    Returns:
        `[texts]`, the mean cross-entropy.
    """
    inputs, targets = batch
    text_targets = (
        jnp.asarray(targets.texts).at[inputs.text_of_clause].get(mode="fill", fill_value=0)
    )
    labels = jnp.where(targets.clauses.any(-1, keepdims=True), targets.clauses, text_targets)
    polarity = jnp.linspace(-1, 1, labels.shape[-1])
    polar_mass = jnp.stack(
        [labels @ (polarity > 1e-3), labels @ (polarity < -1e-3)], axis=-1
    ).reshape(-1, 2)
    positive, negative = jnp.unstack(
        polar_mass.at[inputs.clause_of_token].get(mode="clip"), axis=-1
    )
    keep = jnp.where(inputs.tokens.cues == Cue.POSITIVE, positive, negative)
    return losses.clause_loss(
        jnp.stack([jnp.zeros_like(keep_logits), keep_logits], axis=-1),
        jnp.stack([1 - keep, keep], axis=-1),
        is_polar(inputs.tokens.cues),
        text_of_clause=get_token_text_segments(inputs),
    )


def compute_l2_penalty(params: Any) -> Array:
    """Returns the sum of squares of every kernel; biases, ρ and embeddings are excluded."""
    leaves = traverse_util.flatten_dict(params).items()
    return jnp.stack([jnp.sum(w * w) for path, w in leaves if path[-1].endswith("kernel")]).sum()


def compute_gradients(
    network: Network,
    variables: Variables,
    batch: LabelledBatch,
    hyperparameters: StepHyperparameters,
    key: Array,
) -> tuple[Array, Variables, Any]:
    """Differentiates the loss of one device's shard.

    Args:
        network: The Flax module.
        variables: Its variables.
        batch: The shard.
        hyperparameters: The loss weights and the global batch size.
        key: The PRNG key for dropout.

    Returns:
        The shard's part of the loss, the updated batch statistics, and the gradients.
    """
    inputs, tokens = batch.inputs, batch.inputs.tokens
    if hyperparameters.unit_dropout is not None:
        dropped = jax.random.bernoulli(
            jax.random.fold_in(key, 0), hyperparameters.unit_dropout, tokens.ids.shape
        )
        inputs = inputs._replace(
            tokens=tokens._replace(ids=jnp.where(dropped, UNKNOWN_ID, tokens.ids))
        )

    def compute_loss(params: Any) -> tuple[Array, Variables]:
        outputs, batch_stats = network.apply(
            {**variables, "params": params},
            inputs,
            training=True,
            rngs={"dropout": key},
            mutable=["batch_stats"],
        )
        total = compute_loss_terms(outputs, batch, hyperparameters).total
        if hyperparameters.polarity_weight is not None and outputs.keep_logits is not None:
            total += hyperparameters.polarity_weight * compute_polarity_loss(
                outputs.keep_logits, batch
            )
        return total.sum() / hyperparameters.batch_size, batch_stats

    (loss, batch_stats), grads = jax.value_and_grad(compute_loss, has_aux=True)(variables["params"])
    return loss, batch_stats, grads
