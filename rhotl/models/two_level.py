"""The two-level Bi-LSTM with ρ-hot lexicon embedding and polar flipping (ρTl-LSTM)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from rhotl.features.packing import Batch
from rhotl.layers import AttentionPool, BiLSTM, ConcatDense, Lookup, PolarFlip, Repeated, RhoHot
from rhotl.layers.dense import DenseInput
from rhotl.lexicon.lists import Conjunction, Cue
from rhotl.losses import Segments
from rhotl.models.base import (
    ClassificationHead,
    Network,
    NetworkOutputs,
    compute_clause_scores,
    get_clause_text_segments,
    get_max_row_length,
    get_token_clause_segments,
)
from rhotl.text.tokenizers import PartOfSpeech


class TwoLevelLSTM(Network):
    @nn.compact
    def __call__(self, batch: Batch, training: bool = False) -> NetworkOutputs:
        config = self.config
        rho_hot = RhoHot(config.repeats, config.rho, config.learn_rho, name="rho_hot")
        clause_vectors, token_weights, keep_logits = self._encode_clauses(batch, rho_hot, training)
        clause_logits = ClassificationHead(config.head, self.class_count, name="clause_head")(
            clause_vectors
        )
        scores = compute_clause_scores(config.head, clause_logits)
        text_vectors, clause_weights = self._encode_texts(batch, clause_vectors, scores, rho_hot)
        text_vectors = self.apply_regularization(text_vectors, batch.text_mask, training)
        text_logits = ClassificationHead(config.head, self.class_count, name="text_head")(
            text_vectors
        )
        return NetworkOutputs(
            text_logits, clause_logits, keep_logits, token_weights, clause_weights
        )

    @nn.nowrap
    def _encode_clauses(
        self, batch: Batch, rho_hot: RhoHot, training: bool
    ) -> tuple[list[DenseInput], Array, Array | None]:
        """Level 1 (Eq. 8, 9 and 12). A cue that is switched off is an empty list."""
        config, tokens = self.config, batch.tokens
        inputs: list[DenseInput] = [self.embed_tokens(batch, training)]

        def add_cue(ids: Array, count: int) -> Repeated:
            folded = rho_hot.folded(nn.one_hot(ids, count))
            # The same vectors. Looking them up is faster, but its gradient is slower.
            inputs.append(folded if training else Lookup(rho_hot(jnp.eye(count)), ids))
            return folded

        key_words, parts_of_speech, keep_logits = [], [], None
        if config.key_words:
            key_words = [add_cue(tokens.cues, len(Cue))]
        if config.parts_of_speech:
            parts_of_speech = [add_cue(tokens.parts_of_speech, len(PartOfSpeech))]
        clauses = get_token_clause_segments(batch)
        hidden = self._encode_segments(inputs, clauses, config.unit_lstm, "unit_lstm")

        # The LSTM has read the listed polarity; attention and γ read the flipped one.
        if config.key_words and config.flipping:
            flipped, keep_logits = PolarFlip(name="flip")(hidden, tokens.cues)
            key_words = [rho_hot.folded(flipped)]
        states, weights = AttentionPool(config.unit_attention, name="unit_attention")(
            hidden, keys=[hidden, *key_words, *parts_of_speech], segments=clauses
        )
        shape = *batch.text_of_clause.shape, -1
        states = self.apply_regularization(
            states.reshape(shape), batch.text_of_clause < batch.text_mask.size, training
        )
        # Pooled apart from the states, because XLA does not vectorize the concatenation.
        cues = [
            Repeated(clauses.sum(weights[..., None] * cue.values).reshape(shape), cue.repeats)
            for cue in key_words
        ]
        return [states, *cues], weights, keep_logits

    @nn.nowrap
    def _encode_texts(
        self, batch: Batch, clause_vectors: list[DenseInput], scores: Array, rho_hot: RhoHot
    ) -> tuple[Array, Array]:
        """Level 2 (Eq. 4 and 10). A word that is no conjunction has a vector of zeros."""
        config = self.config
        edges = batch.clauses if config.conjunctions else ()
        conjunctions = [rho_hot.folded(nn.one_hot(edge, len(Conjunction)), 1) for edge in edges]
        inputs = [scores, *clause_vectors, *conjunctions]
        hidden = self._encode_segments(
            inputs, get_clause_text_segments(batch), config.clause_lstm, "clause_lstm"
        )
        return AttentionPool(config.clause_attention, name="clause_attention")(
            jnp.concatenate([hidden, scores], axis=-1),
            keys=[scores, hidden, *conjunctions],
            segments=get_clause_text_segments(batch),
        )

    @nn.nowrap
    def _encode_segments(
        self, inputs: list[DenseInput], segments: Segments, recurrent: bool, name: str
    ) -> Array:
        size = self.config.hidden_size
        if recurrent:
            lstm = BiLSTM(size, time_major=True, name=name)
            return lstm(inputs, segment_ids=segments.ids, length=get_max_row_length(segments))
        return nn.tanh(ConcatDense(2 * size, name=name)(inputs))
