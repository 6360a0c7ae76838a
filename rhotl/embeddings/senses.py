"""Word sense disambiguation from context.

The three steps of `pick_senses` take NumPy or JAX arrays, so training runs this same code
under `jit`, and inference needs no compilation.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rhotl.features.featurizer import TokenizedTexts
from rhotl.features.vocabulary import Vocabulary

_TOKENS_PER_BATCH = 256  # Their contexts fit in the CPU cache.


class SenseRule(NamedTuple):
    """The parameters of `pick_senses`, as NumPy arrays."""

    context_vectors: np.ndarray  # [words, size]: each word's contribution to a context
    distance_weights: np.ndarray  # [window]: its weight at distance 1, 2, ...
    centres: np.ndarray  # [words, senses, size]; zero for a sense that a word lacks

    def take(self, rows: Sequence[int] | np.ndarray) -> "SenseRule":
        """Returns the rule for the words at the indices `rows`."""
        return self._replace(context_vectors=self.context_vectors[rows], centres=self.centres[rows])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays under keys that are part of the saved format."""
        return {
            "context_vectors": self.context_vectors,
            "distance_weights": self.distance_weights,
            "centres": self.centres,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "SenseRule":
        """Returns the rule that `to_arrays` serialized as `arrays`."""
        return cls(arrays["context_vectors"], arrays["distance_weights"], arrays["centres"])


def pick_senses(rule: SenseRule, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Assigns a sense to every token of a batch of sentences.

    Args:
        rule: `Embeddings.sense_rule`.
        ids: `[tokens]`, rows of the vocabulary, -1 for an unknown word. As in training, unknown
            words are skipped before the window is measured.
        offsets: `[sentences + 1]`; sentence `i` is `ids[offsets[i]:offsets[i + 1]]`.

    Returns:
        `[tokens]`. An unknown word, or a word with no context, gets 0, the most frequent sense.
    """
    ids = np.asarray(ids, np.int64)
    known_positions = np.flatnonzero(ids >= 0)
    lines = np.searchsorted(offsets, known_positions, side="right")
    words, lines = pad_tokens(
        ids[known_positions], lines, len(known_positions), len(rule.distance_weights)
    )
    senses = np.zeros(len(ids), np.int32)
    for start in range(0, len(known_positions), _TOKENS_PER_BATCH):
        positions = np.arange(start, min(start + _TOKENS_PER_BATCH, len(known_positions)))
        neighbours = gather_neighbours(words, lines, positions, len(rule.distance_weights))
        contexts = compute_contexts(neighbours, rule.context_vectors, rule.distance_weights)
        centroids_by_sense = rule.centres[words[positions]].swapaxes(0, 1)
        senses[known_positions[positions]] = find_nearest_centroids(contexts, centroids_by_sense)
    return senses


def pad_tokens(
    words: np.ndarray, lines: np.ndarray, capacity: int, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pads tokens so that a window past either end reads line -1.

    Args:
        words: `[tokens]`, word ids.
        lines: `[tokens]`, line numbers.
        capacity: the maximum number of tokens.
        window: the window size.

    Returns:
        `words` and `lines`, each `[capacity + window + 1]`.
    """
    padding = (0, capacity + window + 1 - len(words))
    return np.pad(words, padding), np.pad(lines, padding, constant_values=-1)


def gather_neighbours(words: Any, lines: Any, positions: Any, window: int) -> Any:
    """Gathers the window around each position.

    Args:
        words: `[tokens]`, word ids from `pad_tokens`.
        lines: `[tokens]`, line numbers from `pad_tokens`.
        positions: `[positions]`, indices into `words`.
        window: the window size.

    Returns:
        Word ids `[positions, 2 * window]`: left then right, nearest first; -1 outside the line.
    """
    xp = words.__array_namespace__()
    distances = np.arange(1, window + 1)
    window_positions = positions[:, None] + np.concatenate([-distances, distances])[None]
    is_same_line = (lines[window_positions] == lines[positions][:, None]) & (
        lines[window_positions] >= 0
    )
    return xp.where(is_same_line, words[window_positions], -1)


def compute_contexts(neighbours: Any, context_vectors: Any, distance_weights: Any) -> Any:
    """Computes the weighted mean of the context vectors in each window.

    Args:
        neighbours: `[positions, 2 * window]`, from `gather_neighbours`.
        context_vectors: `[words, size]`.
        distance_weights: `[window]`.

    Returns:
        `[positions, size]`; zero for a position without neighbours.
    """
    xp = neighbours.__array_namespace__()
    weights = (neighbours >= 0) * xp.concat([distance_weights] * 2)[None]
    weights = weights / xp.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    # One column at a time, so that XLA fuses the gathers and never materializes them.
    return sum(
        weights[:, column, None] * context_vectors[neighbours[:, column]]
        for column in range(neighbours.shape[1])
    )


def find_nearest_centroids(contexts: Any, centroids_by_sense: Iterable[Any]) -> Any:
    """Finds the nonzero centroid with the highest cosine similarity to each context.

    Args:
        contexts: `[positions, size]`.
        centroids_by_sense: one `[positions, size]` array per sense.

    Returns:
        Sense indices `[positions]`.
    """
    xp = contexts.__array_namespace__()

    # One sense at a time: XLA's sum over a broadcast product is several times slower.
    def compute_scores(centroids: Any) -> Any:
        norms = xp.sqrt((centroids * centroids).sum(axis=-1))
        cosines = (centroids * contexts).sum(axis=-1) / xp.maximum(norms, 1e-30)
        return xp.where(norms > 0, cosines, -xp.inf)

    return xp.argmax(xp.stack(list(map(compute_scores, centroids_by_sense))), axis=0)


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Returns `vectors`, `[..., size]`, scaled to unit norm. Zero vectors stay zero."""
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors))[..., None], 1e-30)


def compute_weighted_context(
    vectors: np.ndarray, counts: np.ndarray, keep_probabilities: np.ndarray, window: int
) -> tuple[np.ndarray, np.ndarray]:
    """Computes context parameters that separate senses better than a plain mean.

    A few directions hold most of the variance, and would split every word the same way. Whitening
    uses the exponent -1/4 instead of -1/2, because the low-variance directions are mostly noise.

    Args:
        vectors: `[words, size]`, the global vectors.
        counts: `[words]`, the count of each word.
        keep_probabilities: `[words]`, from subsampling. They also scale the context vectors.
        window: the window size.

    Returns:
        Context vectors `[words, size]` and distance weights `[window]`.
    """
    frequencies = (counts * keep_probabilities / np.sum(counts * keep_probabilities)).astype(
        np.float32
    )
    centred = l2_normalize(vectors - frequencies @ vectors)
    variances, axes = np.linalg.eigh(centred.T @ (centred * frequencies[:, None]))
    whitened = centred @ (axes * (np.abs(variances) + 0.01 / len(variances)) ** -0.25) @ axes.T
    distance_weights = np.arange(1, window + 1, dtype=np.float32) ** -0.75
    return l2_normalize(whitened) * keep_probabilities[:, None], distance_weights


def format_sense_token(word: str, sense: int) -> str:
    """Returns the vocabulary entry of a sense: `word` for sense 0, else `"word sense"`.

    No token contains a space, so the entries cannot collide with tokens.
    """
    return f"{word} {sense}" if sense else word


@dataclasses.dataclass(frozen=True, eq=False)
class SenseDisambiguator:
    """Maps tokens to senses with a frozen rule, identically in training and inference."""

    words: Vocabulary  # Entry `i + 1` is row `i` of the rule.
    rule: SenseRule

    def assign_senses(self, tokenized: TokenizedTexts) -> TokenizedTexts:
        """Disambiguates every token. Contexts cross clause boundaries, but not text boundaries.

        Args:
            tokenized: the tokenized texts.

        Returns:
            `tokenized` with `sense_tokens` set.
        """
        offsets = np.searchsorted(tokenized.token_starts, tokenized.segmented.text_starts)
        senses = pick_senses(self.rule, tokenized.get_token_ids(self.words) - 1, offsets)
        sense_tokens = list(map(format_sense_token, tokenized.tokens, senses.tolist()))
        return dataclasses.replace(tokenized, sense_tokens=sense_tokens)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the rule's arrays, without the centroids of single-sense words."""
        centroids = self.rule.centres
        split_words = np.flatnonzero(centroids[:, 1:].any(axis=(1, 2)))
        return {
            **self.rule.to_arrays(),
            "centres": centroids[split_words],
            "split_words": split_words,
        }

    @classmethod
    def from_arrays(cls, words: Sequence[str], arrays: Mapping[str, np.ndarray]) -> Self:
        """Deserializes a disambiguator.

        Args:
            words: the word of each row of the rule.
            arrays: the result of `to_arrays`.

        Returns:
            The disambiguator.
        """
        rule = SenseRule.from_arrays(arrays)
        centroids = np.zeros((len(rule.context_vectors), *rule.centres.shape[1:]), np.float32)
        centroids[arrays["split_words"]] = rule.centres
        return cls(Vocabulary(tuple(words)), rule._replace(centres=centroids))
