"""Tokenizes texts and encodes them as flat arrays of token and clause features."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from rhotl.config import Config, TextConfig
from rhotl.features.subwords import split_unknown_words
from rhotl.features.vocabulary import UNKNOWN_ID, Vocabulary
from rhotl.lexicon.lists import NO_CONJUNCTION, Lexicon, is_polar
from rhotl.lexicon.tagging import TaggedWords, tag_words
from rhotl.text.normalization import (
    find_spans,
    is_digit,
    is_han,
    is_latin_or_digit,
    is_punctuation,
    is_space,
    to_code_points,
)
from rhotl.text.segmentation import SegmentedTexts, extract_substrings, segment_texts

# Added to a code point, to keep it apart from vocabulary ids. Saved n-gram keys depend on it.
_CHARACTER_ID_OFFSET = 1 << 20


class TokenFeatures(NamedTuple):
    """Integers for each token: its id in the vocabulary, its `Cue` and its `PartOfSpeech`."""

    ids: Any
    cues: Any
    parts_of_speech: Any


class ClauseFeatures(NamedTuple):
    """The `Conjunction` of each clause's first and last word, or `NO_CONJUNCTION`."""

    first_conjunctions: Any
    last_conjunctions: Any


class TextSizes(NamedTuple):
    """Each field is `[texts]`."""

    token_counts: np.ndarray
    clause_counts: np.ndarray
    max_clause_lengths: np.ndarray


@dataclasses.dataclass(frozen=True)
class EncodedTexts:
    """The features of many texts, as flat arrays with offsets.

    Attributes:
        tokens: Each `[tokens]`.
        clauses: Each `[clauses]`.
        clause_offsets: `[clauses + 1]`, the index of each clause's first token.
        text_offsets: `[texts + 1]`, the index of each text's first clause.
    """

    tokens: TokenFeatures
    clauses: ClauseFeatures
    clause_offsets: np.ndarray
    text_offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.text_offsets) - 1

    def __add__(self, other: Self) -> Self:
        def concatenate_offsets(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.append(first, first[-1] + second[1:])

        return type(self)(
            TokenFeatures(*map(np.append, self.tokens, other.tokens)),
            ClauseFeatures(*map(np.append, self.clauses, other.clauses)),
            concatenate_offsets(self.clause_offsets, other.clause_offsets),
            concatenate_offsets(self.text_offsets, other.text_offsets),
        )

    def compute_sizes(self) -> TextSizes:
        clauses, max_lengths = np.diff(self.text_offsets), np.zeros(len(self), np.int64)
        np.maximum.at(
            max_lengths, np.repeat(np.arange(len(self)), clauses), np.diff(self.clause_offsets)
        )
        return TextSizes(np.diff(self.clause_offsets[self.text_offsets]), clauses, max_lengths)

    def take(self, texts: np.ndarray) -> Self:
        """Returns the texts at the indices `texts`."""
        clauses, text_offsets = gather_group_indices(self.text_offsets, texts)
        tokens, clause_offsets = gather_group_indices(self.clause_offsets, clauses)
        return type(self)(
            TokenFeatures(*(feature[tokens] for feature in self.tokens)),
            ClauseFeatures(*(feature[clauses] for feature in self.clauses)),
            clause_offsets,
            text_offsets,
        )

    def split_into_clauses(self) -> Self:
        """Returns the same features with every clause as a separate text."""
        return dataclasses.replace(self, text_offsets=np.arange(len(self.clause_offsets)))


@dataclasses.dataclass(frozen=True)
class TokenizedTexts:
    """Texts split into clauses, words and tokens. Spans index the normalized text."""

    segmented: SegmentedTexts
    words: TaggedWords
    token_starts: np.ndarray
    token_ends: np.ndarray
    word_of_token: np.ndarray
    sense_tokens: list[str] | None = None  # Set by a sense disambiguator.
    subword_ids: np.ndarray | None = None  # A subword's id may not be that of its spelling.

    @functools.cached_property
    def tokens(self) -> list[str]:
        return self.sense_tokens or extract_substrings(
            self.segmented.normalized_text, self.token_starts, self.token_ends
        )

    def get_token_ids(self, vocabulary: Vocabulary) -> np.ndarray:
        if self.subword_ids is not None:
            return self.subword_ids
        if self.sense_tokens:
            return vocabulary.encode_tokens(self.sense_tokens)
        return vocabulary.encode_spans(
            self.segmented.normalized_text, self.token_starts, self.token_ends
        )


def gather_group_indices(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Selects groups of a ragged array.

    Args:
        offsets: `[groups + 1]`, the first row of each group.
        groups: `[selected]`, indices of groups.

    Returns:
        The rows of the selected groups in order, and their offsets `[selected + 1]`.
    """
    sizes = offsets[groups + 1] - offsets[groups]
    new_offsets = np.append(0, np.cumsum(sizes))
    shifts = np.repeat(offsets[groups] - new_offsets[:-1], sizes)
    return np.arange(new_offsets[-1]) + shifts, new_offsets


class SenseAssigner(Protocol):
    """A sense disambiguator. `rhotl.embeddings`, which depends on this package, trains one."""

    @property
    def words(self) -> Vocabulary: ...
    def assign_senses(self, tokenized: TokenizedTexts, /) -> TokenizedTexts: ...
    def to_arrays(self) -> dict[str, np.ndarray]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Featurizer:
    """Converts texts to the features of a network, in training and in inference alike.

    `featurize_texts` runs `segment`, `tokenize` and `encode`. Training runs them one at a time,
    to fit the lexicon after the first and the vocabulary after the second.

    Attributes:
        config: The language, segmenter, kind of token and kind of model.
        lexicon: The words whose cues and conjunction classes are features.
        vocabulary: The id of each token.
        disambiguator: Replaces each token by its sense in context, if `config.senses` is set.
    """

    config: Config
    lexicon: Lexicon = dataclasses.field(default_factory=lambda: Lexicon({}, {}))
    vocabulary: Vocabulary = dataclasses.field(default_factory=Vocabulary)
    disambiguator: SenseAssigner | None = None

    def featurize_texts(self, texts: Sequence[str]) -> tuple[TokenizedTexts, EncodedTexts]:
        """Computes the features of `texts`.

        Args:
            texts: Raw texts.

        Returns:
            The spans of their clauses, words and tokens, and the features of those.
        """
        tokenized = self.tokenize(self.segment(texts))
        return tokenized, self.encode(tokenized)

    def segment(self, texts: Sequence[str], clauses: Sequence[str] = ()) -> SegmentedTexts:
        """Normalizes texts, and splits them into clauses if the model has a clause level.

        Args:
            texts: Raw texts.
            clauses: More texts to append, each of which stays one clause.

        Returns:
            The segmentation of `texts` followed by `clauses`.
        """
        segmented = segment_with_config([*texts, *clauses], self.config)
        if not self.config.spec.has_clause_level:
            return segmented.merge_clauses()
        return segmented.merge_clauses(len(texts)) if clauses else segmented

    def tokenize(self, segmented: SegmentedTexts) -> TokenizedTexts:
        """Returns the words of `segmented`, tagged by the lexicon, and their tokens."""
        tokenized = tokenize_texts(segmented, self.lexicon, self.config)
        if self.config.unit == "subword":
            return split_subwords(tokenized, self.vocabulary)
        return tokenized

    def assign_senses(self, tokenized: TokenizedTexts) -> TokenizedTexts:
        """Returns `tokenized` with its tokens named by sense, if there is a disambiguator."""
        if self.disambiguator is None or tokenized.sense_tokens:
            return tokenized
        return self.disambiguator.assign_senses(tokenized)

    def encode(self, tokenized: TokenizedTexts) -> EncodedTexts:
        """Returns the ids, cues, parts of speech and conjunctions of `tokenized`."""
        return encode_texts(self.assign_senses(tokenized), self.vocabulary)

    def to_ngram_tokens(self, encoded: EncodedTexts) -> EncodedTexts:
        """Returns the input of the n-gram model: `encoded`, with Chinese subwords as characters."""
        if (self.config.unit, self.config.language) != ("subword", "zh"):
            return encoded
        character_ids, offsets = self._character_table
        rows, token_offsets = gather_group_indices(offsets, encoded.tokens.ids)
        tokens = TokenFeatures(*(each.repeat(np.diff(token_offsets)) for each in encoded.tokens))
        return dataclasses.replace(
            encoded,
            tokens=tokens._replace(ids=character_ids[rows]),
            clause_offsets=token_offsets[encoded.clause_offsets],
        )

    @functools.cached_property
    def _character_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The character ids of each entry, with offsets. An entry with no Han keeps its own id."""
        tokens = self.vocabulary.tokens
        codes = to_code_points("".join(tokens))
        entries = np.repeat(np.arange(len(tokens)), list(map(len, tokens)))
        has_han = np.bincount(entries, is_han(codes), len(tokens)) > 0
        counts = np.where(has_han, np.bincount(entries, minlength=len(tokens)), 1)
        ids = np.arange(len(tokens), dtype=np.int32).repeat(counts)
        ids[has_han.repeat(counts)] = _CHARACTER_ID_OFFSET + codes[has_han[entries]]
        return ids, np.append(0, np.cumsum(counts))

    def has_known_tokens(self, tokenized: TokenizedTexts, encoded: EncodedTexts) -> np.ndarray:
        """Tests for a known token that is neither a digit nor punctuation.

        Args:
            tokenized: The first result of `featurize_texts`.
            encoded: The second.

        Returns:
            `[texts]`, boolean.
        """
        initials = to_code_points(tokenized.segmented.normalized_text)[tokenized.token_starts]
        is_content = ~(is_punctuation(initials) | is_digit(initials))
        is_known = is_content & ((encoded.tokens.ids != UNKNOWN_ID) | is_polar(encoded.tokens.cues))
        offsets = encoded.clause_offsets[encoded.text_offsets]

        def count_by_text(mask: np.ndarray) -> np.ndarray:
            return np.diff(mask.nonzero()[0].searchsorted(offsets))

        # The few foreign words in a vocabulary do not suffice to classify their language.
        is_native = (is_han if self.config.language == "zh" else is_latin_or_digit)(initials)
        is_mostly_known = 2 * count_by_text(is_known) > count_by_text(is_content)
        return (count_by_text(is_known & is_native) > 0) | is_mostly_known


def segment_with_config(texts: Sequence[str], config: TextConfig) -> SegmentedTexts:
    """Returns `segment_texts` of `texts`, with the language and segmenter of `config`."""
    assert config.language, "Training resolves the language."
    return segment_texts(texts, config.language, config.segmenter)


def tokenize_texts(
    segmented: SegmentedTexts, lexicon: Lexicon, config: TextConfig
) -> TokenizedTexts:
    """Tags words with their cues, and splits them into tokens.

    Args:
        segmented: The clauses and words of the texts.
        lexicon: The word lists.
        config: Its `unit` selects character or word tokens.

    Returns:
        The words, and the span and word index of each token.
    """
    words = tag_words(segmented, lexicon)
    starts, ends = words.starts, words.ends
    if config.unit == "char":
        codes = to_code_points(segmented.normalized_text)
        is_boundary = np.ones(len(codes), bool)
        if config.language == "zh":  # There "wifi" and "2027" are single tokens, as in BERT.
            is_latin = is_latin_or_digit(codes)
            is_boundary[1:] = ~(is_latin[1:] & is_latin[:-1])
            is_boundary[words.starts] = True
        starts, ends = find_spans(is_boundary, is_space(codes))
    is_word_start = np.zeros(len(segmented.normalized_text), bool)
    is_word_start[words.starts] = True
    return TokenizedTexts(segmented, words, starts, ends, np.cumsum(is_word_start[starts]) - 1)


def split_subwords(tokenized: TokenizedTexts, vocabulary: Vocabulary) -> TokenizedTexts:
    """Splits the words of `tokenized` that `vocabulary` lacks into entries that it has."""
    segmented, words = tokenized.segmented, tokenized.words
    text = segmented.normalized_text
    starts, ends, ids = split_unknown_words(text, words.starts, words.ends, vocabulary)
    word_of_token = np.searchsorted(words.starts, starts, side="right") - 1
    return TokenizedTexts(segmented, words, starts, ends, word_of_token, subword_ids=ids)


def encode_texts(tokenized: TokenizedTexts, vocabulary: Vocabulary) -> EncodedTexts:
    """Maps tokens to indices. Each takes the cue and part of speech of its word.

    Args:
        tokenized: The result of `tokenize_texts`.
        vocabulary: Gives each token its index.

    Returns:
        Flat arrays `[tokens]` and `[clauses]`, with the offsets of clauses and texts.
    """
    segmented, words = tokenized.segmented, tokenized.words
    clause_starts = np.append(segmented.clause_spans[:, 0], len(segmented.normalized_text))
    return EncodedTexts(
        tokens=TokenFeatures(
            tokenized.get_token_ids(vocabulary),
            words.cues[tokenized.word_of_token],
            words.parts_of_speech[tokenized.word_of_token],
        ),
        clauses=_find_edge_conjunctions(segmented, words),
        clause_offsets=np.searchsorted(tokenized.token_starts, clause_starts),
        text_offsets=np.searchsorted(clause_starts, segmented.text_starts),
    )


def _find_edge_conjunctions(segmented: SegmentedTexts, words: TaggedWords) -> ClauseFeatures:
    """Returns the conjunction class of each clause's first and last word, ignoring punctuation."""
    is_word = ~is_punctuation(to_code_points(segmented.normalized_text)[words.starts])
    classes = np.append(words.conjunctions[is_word], np.int8(NO_CONJUNCTION))
    first, end = np.searchsorted(words.starts[is_word], segmented.clause_spans.T)
    return ClauseFeatures(*(classes[np.where(first < end, edge, -1)] for edge in (first, end - 1)))
