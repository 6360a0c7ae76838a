"""Initializes the embedding matrix from given or pretrained Skip-gram embeddings."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from rhotl.config import Config
from rhotl.embeddings.config import EmbedConfig
from rhotl.embeddings.model import METADATA_FILE, Embeddings, load_embeddings, save_embeddings
from rhotl.embeddings.senses import SenseDisambiguator, format_sense_token
from rhotl.embeddings.training import train_embeddings
from rhotl.errors import RhotlError
from rhotl.features.featurizer import EncodedTexts, SenseAssigner, TokenizedTexts
from rhotl.features.vocabulary import Vocabulary
from rhotl.models.base import EMBEDDING_PARAM, EMBEDDING_STDDEV, FROZEN_COLLECTION, Variables
from rhotl.runtime.context import PRETRAINED_VECTORS_PREFIX, RunContext
from rhotl.runtime.devices import is_primary_host, is_true_on_any_host
from rhotl.text.normalization import normalize_text
from rhotl.text.segmentation import extract_substrings
from rhotl.utils.filesystem import get_committed_path
from rhotl.utils.hashing import hash_value

logger = logging.getLogger(__name__)

MAX_UNSEEN_WORDS = 50_000  # Kept for new texts, though no training text has them.
_MIN_COVERAGE = 0.5

_TARGET_TOKEN_COUNT = 5_000_000  # Over all epochs.

# Skip-gram embeddings by the digest of their corpus and settings.
EmbeddingCache = MutableMapping[str, Embeddings | None]


class InitialEmbeddings(NamedTuple):
    tokens: list[str]  # Words, and with senses the names of those.
    vectors: np.ndarray
    disambiguator: SenseAssigner | None = None


def match_embeddings(
    embeddings: Embeddings, tokens: Sequence[str], senses: bool
) -> InitialEmbeddings:
    """Selects the embeddings of the training tokens, and of the first unseen words.

    Args:
        embeddings: Given or pretrained embeddings.
        tokens: Every token of the training texts.
        senses: Whether to select one embedding for each sense.

    Returns:
        The tokens, and their standardized embeddings `[tokens, size]`.
    """
    counts, row_of_word = collections.Counter(tokens), _index_normalized_words(embeddings.words)
    seen = [word for word in row_of_word if word in counts]
    unseen = (word for word in row_of_word if word not in counts)
    words = [*seen, *itertools.islice(unseen, MAX_UNSEEN_WORDS)]
    _log_coverage(counts, seen, len(words) - len(seen))
    rows = np.array([row_of_word[word] for word in words])
    initial = InitialEmbeddings(words, embeddings.vectors[rows])
    if senses:
        initial = _select_sense_embeddings(embeddings, words, rows)
    return initial._replace(
        vectors=_standardize_vectors(initial.vectors, initial.vectors[: len(seen)])
    )


def _index_normalized_words(words: Sequence[str]) -> dict[str, int]:
    """Of "Good" and "good", the one already in normal form wins; otherwise the first."""
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    starts = np.cumsum(lengths + 1) - lengths - 1
    rows: dict[str, int] = {}
    for row, form in enumerate(
        extract_substrings(normalize_text("\n".join(words)), starts, starts + lengths)
    ):
        if (form not in rows or form == words[row]) and form.split() == [form]:
            rows[form] = row
    return rows


def _log_coverage(counts: collections.Counter[str], seen: Sequence[str], unseen: int) -> None:
    advice = "Check their language, and that --unit suits them (word or char)."
    if len(seen) < 2:
        raise RhotlError(
            f"The vectors cover {len(seen)} of the {len(counts):,} distinct tokens of the "
            f"training texts. {advice}"
        )
    coverage = sum(counts[word] for word in seen) / counts.total()
    logger.info(
        f"Vectors cover {len(seen):,} of {len(counts):,} distinct tokens, {coverage:.1%} of the "
        f"training text; {unseen:,} more are kept for new texts."
    )
    if coverage < _MIN_COVERAGE:
        logger.warning(f"The vectors cover only {coverage:.0%} of the training text. {advice}")


def _select_sense_embeddings(
    embeddings: Embeddings, words: list[str], rows: np.ndarray
) -> InitialEmbeddings:
    """Every word's first sense, in the order of `words`; then the other senses."""
    rule, vectors = embeddings.sense_rule, embeddings.sense_vectors
    if rule is None or vectors is None:
        raise RhotlError(
            "These vectors have no senses. Give the directory of `rhotl embed --senses=2`, "
            "or use --model=cnn or --nosenses."
        )
    rule = rule.take(rows)
    exists = np.count_nonzero(rule.centres, axis=2) > 0
    exists[:, 0] = True
    senses, indices = np.nonzero(exists.T)
    return InitialEmbeddings(
        list(map(format_sense_token, [words[index] for index in indices], senses.tolist())),
        vectors[rows[indices], senses],
        SenseDisambiguator(Vocabulary(("", *words)), rule) if senses.any() else None,
    )


def _standardize_vectors(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """An affine map gives `reference` the mean and deviation of the random initializer.

    So one learning rate suits any file, and the unknown token's zero vector is the mean.
    """
    mean = reference.mean(axis=0, dtype=np.float64).astype(np.float32)
    stddev = float((reference - mean).std(dtype=np.float64))
    if not stddev > 0:
        raise RhotlError("The vectors are all alike or not finite; give other --embeddings.")
    return (vectors.astype(np.float32, copy=False) - mean) * (EMBEDDING_STDDEV / stddev)


def pretrain_embeddings(
    tokenized: TokenizedTexts,
    text_count: int,
    config: Config,
    run: RunContext,
    cache: EmbeddingCache | None = None,
) -> Embeddings | None:
    """Trains Skip-gram embeddings on the training texts.

    Args:
        tokenized: The training texts, followed by the labelled clauses.
        text_count: The number of texts; the clauses would repeat them.
        config: The embedding size, senses and seed.
        run: The result is stored in its checkpoint directory.
        cache: Results of earlier runs.

    Returns:
        The embeddings, or None if the corpus is too small and no senses are needed.
    """
    offsets = np.searchsorted(
        tokenized.token_starts, tokenized.segmented.text_starts[: text_count + 1]
    )
    texts = [tokenized.tokens[start:end] for start, end in itertools.pairwise(offsets)]
    settings = EmbedConfig(
        size=config.embedding_size,
        # word2vec's defaults. The second paper's heavier subsampling suits only large corpora.
        window=5,
        sample=1e-3,
        learning_rate=0.025,
        min_count=1,
        epochs=int(np.clip(_TARGET_TOKEN_COUNT // offsets[-1], 2, 10)),
        senses=2 if config.senses else 1,
        sense_epochs=5 if config.senses else None,
        seed=config.seed,
    )
    key = hash_value((settings, texts), length=64)
    cache = {} if cache is None else cache
    if key not in cache:
        cache[key] = _restore_or_train_skipgram(texts, settings, run, key)
    return cache[key]


def _restore_or_train_skipgram(
    texts: list[list[str]], settings: EmbedConfig, run: RunContext, key: str
) -> Embeddings | None:
    """Stores the vectors with the checkpoints: on a GPU or other devices a rerun would differ."""
    if run.checkpoint_directory is None:
        return _train_skipgram(texts, settings, run)
    directory = run.checkpoint_directory / f"{PRETRAINED_VECTORS_PREFIX}{key}"
    if is_true_on_any_host(
        is_primary_host() and get_committed_path(directory, METADATA_FILE).exists()
    ):
        return load_embeddings(directory)
    embeddings = _train_skipgram(texts, settings, run)
    if embeddings and is_primary_host():
        save_embeddings(embeddings, directory, overwrite=True, export_text=False)
    return embeddings


def _train_skipgram(
    texts: list[list[str]], settings: EmbedConfig, run: RunContext
) -> Embeddings | None:
    kind = "sense" if settings.senses > 1 else "Skip-gram"
    logger.info(f"Training {kind} vectors on the training texts.")
    try:
        # The checkpoint directory belongs to the network.
        run = dataclasses.replace(run, checkpoint_directory=None)
        return train_embeddings(texts, settings, run, log_level=logging.DEBUG)
    except RhotlError as error:
        if settings.senses > 1:
            raise RhotlError(
                "Could not train sense vectors on these texts, which may be too few or too short; "
                "give --embeddings, or pass --nosenses."
            ) from error
        logger.info("The texts are too few or too short for that, so the vectors start at random.")
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class EmbeddingMatrix:
    """The full matrix. Only the rows that training texts use are given to the optimizer."""

    vectors: np.ndarray
    used_rows: np.ndarray  # Ascending.
    static: bool

    def remap_token_ids(self, encoded: EncodedTexts) -> EncodedTexts:
        """`encoded` with ids into the used rows."""
        ids = np.searchsorted(self.used_rows, encoded.tokens.ids)
        return dataclasses.replace(encoded, tokens=encoded.tokens._replace(ids=ids))

    def to_training_variables(self, variables: Variables) -> Variables:
        """Static vectors are no parameters, so they get no gradient and no optimizer state."""
        used = {EMBEDDING_PARAM: self.vectors[self.used_rows]}
        params = {
            name: value for name, value in variables["params"].items() if name != EMBEDDING_PARAM
        }
        if self.static:
            return {**variables, "params": params, FROZEN_COLLECTION: used}
        return {**variables, "params": {**params, **used}}

    def to_inference_variables(self, trained: Variables) -> Variables:
        """The trained variables with the whole table, in one layout whether static or not."""
        vectors = self.vectors
        if not self.static:
            vectors = vectors.copy()
            vectors[self.used_rows] = trained["params"][EMBEDDING_PARAM]
        others = {name: value for name, value in trained.items() if name != FROZEN_COLLECTION}
        return {**others, "params": {**trained["params"], EMBEDDING_PARAM: vectors}}
