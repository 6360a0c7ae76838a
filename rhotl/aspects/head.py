"""The tagging head, which marks aspect terms and their polarity on a frozen two-level network."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rhotl.features.packing import Batch
from rhotl.layers import BiLSTM, ConcatDense, Lookup
from rhotl.lexicon.lists import Cue
from rhotl.models.base import (
    EMBEDDING_PARAM,
    Network,
    NetworkOutputs,
    Variables,
    get_max_row_length,
    get_token_clause_segments,
)
from rhotl.text.tokenizers import PartOfSpeech

OUTSIDE, BEGIN, INSIDE = range(3)  # A token's position relative to a term.
NEGATIVE, NEUTRAL, POSITIVE = range(3)

_EMBEDDING_GAIN = 3.0  # Brings the network's embeddings to the scale of its LSTM states.


class FrozenFeatures(NamedTuple):
    """What the head reads of the network, in the packed layout of the batch."""

    outputs: NetworkOutputs
    embeddings: Float[Array, "time rows embedding"]
    token_states: Float[Array, "time rows 2*hidden"]
    clause_states: Float[Array, "clause_time clause_rows 2*hidden"]


class HeadOutputs(NamedTuple):
    tag_logits: Float[Array, "time rows 3"]  # Outside, begin and inside.
    polarity_logits: Float[Array, "time rows 3"]  # Negative, neutral and positive.


class AspectHead(nn.Module):
    """A Bi-LSTM over each clause. Level 2's states carry the context of the other clauses.

    Attributes:
        vocabulary_size: this many of the most frequent tokens have an embedding of the head's own.
        embedding_size: the size of those embeddings.
        input_size: the size of the projection that the LSTM reads.
        hidden_size: the LSTM's size in each direction.
        dropout_rate: applied to the projection in training.
    """

    vocabulary_size: int = 16_000
    embedding_size: int = 16
    input_size: int = 64
    hidden_size: int = 48
    dropout_rate: float = 0.1

    @nn.compact
    def __call__(
        self, batch: Batch, features: FrozenFeatures, training: bool = False
    ) -> HeadOutputs:
        tokens, segments = batch.tokens, get_token_clause_segments(batch)
        shape = self.vocabulary_size, self.embedding_size
        embedding_matrix = self.param("embedding", nn.initializers.normal(0.02), shape)
        token_inputs = [
            _EMBEDDING_GAIN * features.embeddings,
            features.token_states,
            Lookup(embedding_matrix, tokens.ids).expand(),  # Rarer tokens share the last row.
            nn.one_hot(tokens.cues, len(Cue)),
            nn.one_hot(tokens.parts_of_speech, len(PartOfSpeech)),
        ]
        clause_logits = jnp.asarray(features.outputs.clause_logits)
        clause_inputs = [features.clause_states, nn.softmax(clause_logits)]
        context = ConcatDense(self.input_size, name="context")(clause_inputs)
        inputs = ConcatDense(self.input_size, use_bias=False, name="input")(token_inputs)
        inputs += Lookup(context.reshape(-1, self.input_size), segments.ids).expand()
        inputs = nn.Dropout(self.dropout_rate, deterministic=not training)(nn.relu(inputs))
        lstm = BiLSTM(self.hidden_size, time_major=True, name="lstm")
        states = lstm(inputs, segment_ids=segments.ids, length=get_max_row_length(segments))
        logits = ConcatDense(6, name="output")([inputs, states])
        return HeadOutputs(*jnp.split(logits, 2, axis=-1))


def compute_frozen_features(network: Network, variables: Variables, batch: Batch) -> FrozenFeatures:
    """Runs a network once, and captures the states of its two LSTMs.

    Args:
        network: A two-level network.
        variables: Its variables.
        batch: The packed texts.

    Returns:
        Its outputs, embeddings and states, packed like `batch`.
    """
    outputs, state = network.apply(
        variables,
        batch,
        mutable=["intermediates"],
        capture_intermediates=lambda module, _: isinstance(module, BiLSTM),
    )
    states = (state["intermediates"][name]["__call__"][0] for name in ("unit_lstm", "clause_lstm"))
    embeddings = Lookup(variables["params"][EMBEDDING_PARAM], batch.tokens.ids).expand()
    return FrozenFeatures(outputs, embeddings, *states)


@functools.partial(jax.jit, static_argnums=(0, 1))
def apply_head(
    network: Network, head: AspectHead, variables: Variables, head_params: Variables, batch: Batch
) -> tuple[NetworkOutputs, HeadOutputs]:
    """Runs a network and its head in one pass.

    Args:
        network: A shipped two-level network.
        head: The tagging head.
        variables: The variables of `network`.
        head_params: The parameters of `head`.
        batch: The packed texts.

    Returns:
        The outputs of `network` and of `head`.
    """
    features = compute_frozen_features(network, variables, batch)
    return features.outputs, head.apply({"params": head_params}, batch, features)  # type: ignore[return-value]
