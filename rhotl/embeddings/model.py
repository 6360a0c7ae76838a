"""The `Embeddings` type, its queries and its serialization."""

import dataclasses
import difflib
import functools
import json
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from etils import epath

from rhotl.embeddings.config import TokenizerConfig
from rhotl.embeddings.corpus import tokenize_lines
from rhotl.embeddings.senses import SenseRule, l2_normalize, pick_senses
from rhotl.embeddings.word2vec import read_vectors, write_vectors
from rhotl.errors import RhotlError, require_choice
from rhotl.utils.filesystem import encode_json, get_committed_path, to_path, write_files_atomically

_MAX_SUGGESTION_CANDIDATES = 50_000

FORMAT_VERSION = 1
METADATA_FILE, ARRAYS_FILE = "embeddings.json", "embeddings.safetensors"
VECTORS_FILE, SENSES_FILE = "vectors.txt", "senses.txt"


class Neighbour(NamedTuple):
    """A word and its cosine similarity to the query."""

    word: str
    similarity: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Embeddings:
    """Word vectors, optionally with several senses per word.

    Attributes:
        words: the word of each row.
        vectors: `[words, size]`, the global vectors.
        sense_vectors: `[words, senses, size]`, or None without senses.
        sense_rule: the parameters of `pick_senses`, or None without senses.
        tokenizer_config: how the corpus was tokenized.
        training_metadata: the hyperparameters and the loss of each epoch.
    """

    words: list[str]
    vectors: np.ndarray
    sense_vectors: np.ndarray | None = None
    sense_rule: SenseRule | None = None
    tokenizer_config: TokenizerConfig = TokenizerConfig(tokenised=True)  # noqa: RUF009 (frozen)
    training_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        senses = 1 if self.sense_vectors is None else self.sense_vectors.shape[1]
        return f"Embeddings(words={len(self.words)}, size={self.vectors.shape[1]}, {senses=})"

    @property
    def centres(self) -> np.ndarray | None:
        """`[words, senses, size]`: each sense's mean context; zero for a sense a word lacks."""
        return None if self.sense_rule is None else self.sense_rule.centres

    @functools.cached_property
    def word_to_id(self) -> dict[str, int]:
        """The row index of each word."""
        return {word: row for row, word in enumerate(self.words)}

    def encode_tokens(self, tokens: Sequence[str]) -> np.ndarray:
        """Returns the row index of each of `tokens`, or -1 if it is unknown."""
        return np.array([self.word_to_id.get(token, -1) for token in tokens], np.int32)

    def list_senses(self, word: str) -> list[int]:
        """Returns the sense indices of `word`. A rare word has only sense 0."""
        row = self._get_word_id(word)
        if self.centres is None:
            return [0]
        return np.flatnonzero(self.centres[row].any(axis=1)).tolist() or [0]

    def nearest(self, word: str, count: int = 10, sense: int | None = None) -> list[Neighbour]:
        """Finds the nearest neighbours of a word by cosine similarity.

        Args:
            word: the query.
            count: the number of neighbours.
            sense: if given, this sense of `word` is compared with every sense of the other words.

        Returns:
            The neighbours, most similar first.
        """
        row = self._get_word_id(word)
        if count < 1:
            raise RhotlError(f"count is {count}; it must be at least 1.")
        if sense is not None:
            require_choice(f"The sense of {word!r}", sense, self.list_senses(word))
        table = self.vectors[:, None]
        if sense is not None and self.sense_vectors is not None:
            table = self.sense_vectors
        norms = np.sqrt(np.einsum("wsd,wsd->ws", table, table))
        products = np.tensordot(table, l2_normalize(table[row, sense or 0]), axes=1)
        similarities = np.max(products / np.maximum(norms, 1e-30), axis=1)
        order = np.argsort(-similarities, kind="stable")
        return [
            Neighbour(self.words[i], similarities[i].item()) for i in order[order != row][:count]
        ]

    def sense_of(self, word: str, sentence: str | Sequence[str]) -> int:
        """Disambiguates the first occurrence of a word in a sentence.

        Args:
            word: the word.
            sentence: a list of tokens, or a text to tokenize like the corpus.

        Returns:
            The sense index.
        """
        tokens = (
            tokenize_lines([sentence], self.tokenizer_config)[0]
            if isinstance(sentence, str)
            else sentence
        )
        ids = self.encode_tokens(tokens)
        positions = np.flatnonzero(ids == self._get_word_id(word))
        if len(positions) == 0:
            raise RhotlError(f"{word!r} is not among the sentence's tokens: {' '.join(tokens)}")
        if self.sense_rule is None:
            return 0
        return pick_senses(self.sense_rule, ids, np.array([0, len(ids)]))[positions[0]].item()

    def restrict_vocabulary(self, words: Container[str]) -> "Embeddings":
        """Selects a subset of the vocabulary.

        Args:
            words: the words to keep. The others become unknown, and are dropped from contexts too.

        Returns:
            The restricted embeddings.
        """
        rows = [row for row, word in enumerate(self.words) if word in words]
        rule = self.sense_rule
        if rule is not None:
            rule = rule.take(rows)
        return dataclasses.replace(
            self,
            words=[self.words[row] for row in rows],
            vectors=self.vectors[rows],
            sense_vectors=None if self.sense_vectors is None else self.sense_vectors[rows],
            sense_rule=rule,
        )

    def save(self, path: epath.PathLike, overwrite: bool = False) -> None:
        """Writes a directory for `load_embeddings`, with `vectors.txt` in word2vec's format.

        Args:
            path: the output directory.
            overwrite: whether to replace existing files.
        """
        save_embeddings(self, path, overwrite)

    def _get_word_id(self, word: str) -> int:
        if word in self.word_to_id:
            return self.word_to_id[word]
        normalized = " ".join(tokenize_lines([word], self.tokenizer_config)[0])
        if normalized in self.word_to_id:
            return self.word_to_id[normalized]
        suggestions = difflib.get_close_matches(
            normalized.lower(), self.words[:_MAX_SUGGESTION_CANDIDATES]
        )
        advice = (
            f"; did you mean {' or '.join(suggestions)}?"
            if suggestions
            else "; try a more frequent word."
        )
        raise RhotlError(f"{word!r} is not among the {len(self.words):,} words{advice}")


def save_embeddings(
    embeddings: Embeddings, directory: epath.PathLike, overwrite: bool, export_text: bool = True
) -> None:
    """Writes embeddings atomically.

    Args:
        embeddings: the embeddings to write.
        directory: the output directory.
        overwrite: whether to replace existing files.
        export_text: whether to add the word2vec text files, which `load_embeddings` does not need.
    """
    arrays = {"vectors": embeddings.vectors}
    if embeddings.sense_rule is not None and embeddings.sense_vectors is not None:
        arrays |= {"sense_vectors": embeddings.sense_vectors, **embeddings.sense_rule.to_arrays()}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {
        "format_version": FORMAT_VERSION,
        "tokens": dataclasses.asdict(embeddings.tokenizer_config),
        "training": embeddings.training_metadata,
        "words": embeddings.words,
    }
    with write_files_atomically(directory, overwrite) as temporary_directory:
        (temporary_directory / METADATA_FILE).write_bytes(encode_json(metadata))
        (temporary_directory / ARRAYS_FILE).write_bytes(safetensors.numpy.save(arrays))
        if export_text:
            write_vectors(temporary_directory / VECTORS_FILE, embeddings.words, embeddings.vectors)
        if export_text and embeddings.sense_vectors is not None:
            senses = [(word, k) for word in embeddings.words for k in embeddings.list_senses(word)]
            rows = embeddings.encode_tokens([word for word, _ in senses])
            vectors = embeddings.sense_vectors[rows, [sense for _, sense in senses]]
            write_vectors(
                temporary_directory / SENSES_FILE, [f"{word}#{k}" for word, k in senses], vectors
            )
    if overwrite and embeddings.sense_vectors is None:
        # A file left by the replaced embeddings would be stale.
        (to_path(directory) / SENSES_FILE).unlink(missing_ok=True)


def load_embeddings(
    path: epath.PathLike, wanted: Container[str] | None = None, encoding: str | None = None
) -> Embeddings:
    """Loads saved embeddings or a file of word vectors.

    Args:
        path: a directory from `rhotl embed`, or a word2vec (text or binary), GloVe or fastText
            `.vec` file.
        wanted: if given, only these words are parsed and kept.
        encoding: the encoding of a text file; detected if None.

    Returns:
        The embeddings.
    """
    if not to_path(path).is_dir():
        return Embeddings(*read_vectors(path, wanted, encoding))
    if not get_committed_path(path, METADATA_FILE).exists():
        raise RhotlError(
            f"{path} has no {METADATA_FILE}; give a directory that `rhotl embed` finished, "
            "or a file of vectors."
        )
    try:
        embeddings = _read_directory(path)
    except RhotlError:
        raise
    except (ValueError, KeyError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise RhotlError(
            f"{path} is damaged ({type(error).__name__}: {error}); copy or train it again."
        ) from error
    return embeddings if wanted is None else embeddings.restrict_vocabulary(wanted)


def _read_directory(directory: epath.PathLike) -> Embeddings:
    metadata = json.loads(get_committed_path(directory, METADATA_FILE).read_bytes())
    if (version := metadata["format_version"]) > FORMAT_VERSION:
        raise RhotlError(
            f"{directory} has format {version}, and this rhotl reads up to {FORMAT_VERSION}; "
            f"upgrade rhotl, or give its {VECTORS_FILE}."
        )
    arrays = safetensors.numpy.load(get_committed_path(directory, ARRAYS_FILE).read_bytes())
    words = metadata["words"]
    if len(words) != len(arrays["vectors"]):
        raise ValueError(f"{len(words)} words, but {len(arrays['vectors'])} vectors")
    has_senses = "sense_vectors" in arrays
    return Embeddings(
        words,
        arrays["vectors"],
        arrays.get("sense_vectors"),
        SenseRule.from_arrays(arrays) if has_senses else None,
        TokenizerConfig(**metadata["tokens"]),
        metadata["training"],
    )
