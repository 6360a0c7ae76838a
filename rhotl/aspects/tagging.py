"""Runs a shipped network and its tagging head over texts, and decodes the term spans."""

import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from rhotl.aspects.head import BEGIN, INSIDE, OUTSIDE, AspectHead, HeadOutputs, apply_head
from rhotl.config import Config
from rhotl.features.featurizer import EncodedTexts, Featurizer, TokenizedTexts
from rhotl.features.packing import Batch, BatchShape
from rhotl.inference import (
    BatchResults,
    InferenceRunner,
    ScoredTexts,
    apply_to_batches,
    compile_batch_shapes,
    softmax,
)
from rhotl.models.base import Network, NetworkOutputs, Variables
from rhotl.runtime.devices import require_usable_backend
from rhotl.text.normalization import is_punctuation, to_code_points

HEAD_FILE_NAME = "aspects.safetensors"  # In the directory of each shipped model.
TERM_THRESHOLD = 0.5


class ClauseScorer(Protocol):
    """A trained two-level model of one language: the members of `NeuralClassifier` in use here."""

    @property
    def config(self) -> Config: ...
    @property
    def featurizer(self) -> Featurizer: ...
    @property
    def network(self) -> Network: ...
    @property
    def runner(self) -> InferenceRunner: ...
    @property
    def tagger(self) -> "Tagger": ...
    def compute_scores(
        self, tokenized: TokenizedTexts, encoded: EncodedTexts, results: BatchResults
    ) -> ScoredTexts: ...


class TaggedTokens(NamedTuple):
    """The result of one pass over some texts."""

    tokenized: TokenizedTexts
    encoded: EncodedTexts
    batch_results: BatchResults  # The network's own outputs.
    tags: np.ndarray  # [tokens, 3]: the probabilities of outside, begin and inside.
    polarities: np.ndarray  # [tokens, 3]: the probabilities of negative, neutral and positive.


class Tagger:
    """A shipped model with the head that was trained on it."""

    def __init__(self, model: ClauseScorer, head_params: Variables) -> None:
        require_usable_backend()
        self.model, self._head_params = model, jax.device_put(head_params)

    def warm_up(self) -> None:
        """Compiles every inference shape."""
        compile_batch_shapes(self._run_batch)

    def tag_tokens(self, texts: Sequence[str]) -> TaggedTokens:
        """Returns the tag and polarity probabilities of every token of the raw `texts`."""
        tokenized, encoded = self.model.featurizer.featurize_texts(texts)
        logits, results = np.zeros((2, len(tokenized.token_starts), 3), np.float32), []
        for plan, (outputs, head_outputs) in apply_to_batches(self._run_batch, encoded):
            packed = np.stack(head_outputs).reshape(2, -1, 3)
            logits[:, plan.token_indices] = packed[:, plan.token_positions]
            results.append((plan, outputs))
        return TaggedTokens(tokenized, encoded, results, *softmax(logits))

    def _run_batch(self, batch: Batch, shape: BatchShape) -> tuple[NetworkOutputs, HeadOutputs]:
        variables = self.model.runner.get_variables(shape)
        return apply_head(self.model.network, AspectHead(), variables, self._head_params, batch)


def read_shipped_head(language: str) -> Variables:
    """Returns the parameters of the shipped head of `language`, "zh" or "en"."""
    path = importlib.resources.files("rhotl.pretrained") / language / HEAD_FILE_NAME
    arrays = safetensors.numpy.load(path.read_bytes())
    params = {name: array.astype(np.float32) for name, array in arrays.items()}
    return traverse_util.unflatten_dict(params, sep="/")


def decode_terms(tagged: TaggedTokens) -> tuple[np.ndarray, np.ndarray]:
    """Returns each term's first token and the token after its last, each `[terms]`.

    A term is made of whole words of one clause, and neither starts nor ends with punctuation.
    """
    tokenized, tags = tagged.tokenized, tagged.tags
    word_of_token = tokenized.word_of_token
    word_scores = np.bincount(word_of_token, tags[:, OUTSIDE]) / np.bincount(word_of_token)
    is_term = (1 - word_scores > TERM_THRESHOLD)[word_of_token]
    is_inside = (tags[:, INSIDE] > tags[:, BEGIN]) | (np.diff(word_of_token, prepend=-1) == 0)
    # One more entry, for the position after the last token.
    continues = np.append(is_term & is_inside, False)
    continues[1:] &= is_term
    continues[tagged.encoded.clause_offsets] = False
    codes = to_code_points(tokenized.segmented.normalized_text)[tokenized.token_starts]
    indices = np.flatnonzero(is_term & ~is_punctuation(codes))
    is_first = np.diff(np.cumsum(~continues)[indices], prepend=-1) > 0
    return indices[is_first], indices[np.roll(is_first, -1)] + 1
