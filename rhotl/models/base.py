"""The base class of all networks, its outputs, and the softmax and score heads (Eq. 4).

A score `z` is carried as the logits `[0, z]`, whose softmax cross-entropy against `[1 - y, y]` is
the binary cross-entropy of `σ(z)` against `y`. So one loss serves both heads.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rhotl.config import NEUTRAL_BAND, NetworkConfig
from rhotl.features.packing import Batch
from rhotl.layers import Lookup
from rhotl.layers.dense import ConcatDense, DenseInputs
from rhotl.losses import Segments

_NEUTRAL_LOGIT = math.log(NEUTRAL_BAND[1] / NEUTRAL_BAND[0])  # The band is symmetric about 0.5.

EMBEDDING_PARAM = "embedding"  # The name of every network's embedding matrix.
FROZEN_COLLECTION = "fixed"  # Holds that matrix instead of "params" while it is frozen.
EMBEDDING_STDDEV = 0.1  # Of its initializer.

Variables = Mapping[str, Any]


class ClassificationHead(nn.Module):
    kind: str
    class_count: int

    @nn.compact
    def __call__(self, pooled: DenseInputs) -> Float[Array, "... logits"]:
        if self.kind == "softmax":
            return ConcatDense(self.class_count, name="dense")(pooled)
        score = ConcatDense(1, name="dense")(pooled)
        return jnp.concatenate([jnp.zeros_like(score), score], axis=-1)


def compute_clause_scores(
    kind: str, logits: Float[Array, "... logits"]
) -> Float[Array, "... scores"]:
    """Computes `y¹`, the clause scores that level 2 reads.

    Args:
        kind: The head, "softmax" or "score".
        logits: `[..., logits]`, from the clause head.

    Returns:
        The class probabilities `[..., classes]`, or the sigmoid score `[..., 1]`.
    """
    probabilities = nn.softmax(logits)
    return probabilities if kind == "softmax" else probabilities[..., 1:]


def to_head_targets(kind: str, targets: np.ndarray) -> np.ndarray:
    """Converts class distributions `[..., classes]` to the targets of a `kind` head.

    Rows of zeros, which are unlabelled, stay zero.
    """
    if kind == "softmax":
        return targets
    scores = np.linspace(0, 1, targets.shape[-1], dtype=np.float32)
    return targets @ np.stack([1 - scores, scores], axis=-1)


def to_class_logits(kind: str, class_count: int, logits: Any) -> Any:
    """Converts a head's logits to class logits; a score is cut at the neutral band.

    Args:
        kind: The head, "softmax" or "score".
        class_count: 2 or 3 for a score head.
        logits: `[..., logits]`, a NumPy or JAX array.

    Returns:
        `[..., class_count]`, of the same array type.
    """
    if kind == "softmax" or class_count == 2:
        return logits
    xp, score = logits.__array_namespace__(), logits[..., 1]
    return xp.stack([-score, xp.full_like(score, _NEUTRAL_LOGIT), score], axis=-1) / 2


class NetworkOutputs(NamedTuple):
    """The outputs of a network, packed like its batch. Only `text_logits` is required.

    Attributes:
        text_logits: `[texts, logits]`.
        clause_logits: `[clause_time, clause_rows, logits]`.
        keep_logits: `[time, rows]`, the logits of keeping each token's listed polarity.
        token_weights: `[time, rows]`, attention.
        clause_weights: `[clause_time, clause_rows]`, attention.
    """

    text_logits: Array
    clause_logits: Array | None = None
    keep_logits: Array | None = None
    token_weights: Array | None = None
    clause_weights: Array | None = None


class Network(nn.Module):
    """The base class of networks, which map a `Batch` to `NetworkOutputs`.

    Attributes:
        config: The architecture settings.
        vocabulary_size: The number of rows of the embedding matrix.
        class_count: The number of classes.
    """

    config: NetworkConfig
    vocabulary_size: int
    class_count: int
    is_recurrent = True  # If false, training packs all tokens into one row.

    def __call__(self, batch: Batch, training: bool = False) -> NetworkOutputs:
        raise NotImplementedError

    def get_embedding_matrix(self) -> Float[Array, "vocabulary features"]:
        """Returns the embedding matrix, which the trainer initializes and may freeze."""
        if self.has_variable(FROZEN_COLLECTION, EMBEDDING_PARAM):
            return self.get_variable(FROZEN_COLLECTION, EMBEDDING_PARAM)
        shape = (self.vocabulary_size, self.config.embedding_size)
        return self.param(EMBEDDING_PARAM, nn.initializers.normal(EMBEDDING_STDDEV), shape)

    def embed_tokens(self, batch: Batch, training: bool) -> Lookup | Array:
        """Returns embeddings `[time, rows, size]` with dropout, or else as a lazy `Lookup`."""
        vectors = Lookup(self.get_embedding_matrix(), batch.tokens.ids)
        return (
            self.apply_dropout(vectors.expand(), True)
            if training and self.config.dropout
            else vectors
        )

    def apply_dropout(self, values: Array, training: bool) -> Array:
        return nn.Dropout(self.config.dropout, deterministic=not training)(values)

    def apply_regularization(
        self, pooled: Float[Array, "... features"], is_valid: Bool[Array, "..."], training: bool
    ) -> Float[Array, "... features"]:
        """Applies batch normalization, if configured, over the valid rows, and then dropout."""
        if self.config.batch_norm:
            pooled = _normalize_global_batch(
                nn.BatchNorm(not training, momentum=0.9), pooled, is_valid
            )
        return self.apply_dropout(pooled, training)

    def compute_text_logits(self, pooled: Array, batch: Batch, training: bool) -> Array:
        """Maps `pooled` vectors `[texts, features]` to `[texts, logits]`."""
        pooled = self.apply_regularization(pooled, batch.text_mask, training)
        return ClassificationHead(self.config.head, self.class_count, name="text_head")(pooled)


def _normalize_global_batch(
    batch_norm: nn.BatchNorm, values: Float[Array, "... features"], is_valid: Bool[Array, "..."]
) -> Float[Array, "... features"]:
    """Applies `batch_norm` with the statistics of the valid rows of every device.

    Flax's `axis_name` averages per-device means, which is wrong when the devices hold different
    numbers of valid rows. So under `shard_map` the shards are gathered first.
    """
    axes = jax.sharding.get_abstract_mesh().manual_axes
    if axes:
        values, is_valid = jax.lax.all_gather((values, is_valid), axes)
    mask = (is_valid | ~is_valid.any())[..., None]  # An empty mask would give NaN.
    normalized = batch_norm(values, mask=jnp.broadcast_to(mask, values.shape))
    return normalized[jax.lax.axis_index(axes)] if axes else normalized


def get_max_row_length(segments: Segments) -> Array:
    """Returns the length of the longest row, without its trailing padding."""
    return (segments.ids < segments.count).any(axis=1).sum()


def get_token_clause_segments(batch: Batch) -> Segments:
    """Returns the clause of each token, `[time, rows]`."""
    return Segments(batch.clause_of_token, batch.text_of_clause.size)


def get_token_text_segments(batch: Batch) -> Segments:
    """Returns the text of each token, `[time, rows]`."""
    count, texts = batch.text_mask.size, jnp.ravel(batch.text_of_clause)
    return Segments(texts.at[batch.clause_of_token].get(mode="fill", fill_value=count), count)


def get_clause_text_segments(batch: Batch) -> Segments:
    """Returns the text of each clause, `[clause_time, clause_rows]`."""
    return Segments(batch.text_of_clause, batch.text_mask.size)
