"""Validation splits and folds that keep duplicates together and leak no held-out text."""

import dataclasses
import fractions
from collections.abc import Iterator, Sequence

import ahocorasick_rs
import numpy as np

from rhotl.datasets.dataset import Dataset, Examples
from rhotl.errors import RhotlError
from rhotl.text.normalization import get_deduplication_key
from rhotl.utils.iteration import factorize_items

# A shared character n-gram of this length, about seven words, is rarely a coincidence.
_NGRAM_LENGTHS = {"zh": 10, "en": 30}


def is_substring_of(queries: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Searches texts for substrings, ignoring script, case, spacing and punctuation.

    Args:
        queries: The substrings to search for.
        texts: The texts to search.

    Returns:
        bool `[queries]`, true where any text contains the query.
    """
    keys = [get_deduplication_key(query) for query in queries]
    automaton = ahocorasick_rs.AhoCorasick(set(keys) - {""})
    matched_keys = set(
        automaton.find_matches_as_strings(
            "\n".join(map(get_deduplication_key, texts)), overlapping=True
        )
    )
    return np.array([key in matched_keys for key in keys], bool)


def find_overlaps(texts: Sequence[str], held_out: Sequence[str], language: str) -> np.ndarray:
    """Finds texts that could leak held-out data.

    Args:
        texts: The texts to check.
        held_out: The held-out texts.
        language: "zh" or "en".

    Returns:
        bool `[texts]`, true for a substring of a held-out text, or one that shares a long n-gram.
    """
    ngram_length = _NGRAM_LENGTHS[language]

    def iter_ngrams(key: str) -> Iterator[str]:
        """A `key` shorter than `ngram_length` is one n-gram."""
        return (
            key[start : start + ngram_length]
            for start in range(max(1, len(key) - ngram_length + 1))
        )

    keys = [get_deduplication_key(text) for text in texts]
    held_out_ngrams = {
        ngram for text in held_out for ngram in iter_ngrams(get_deduplication_key(text))
    }
    has_overlap = np.array([not held_out_ngrams.isdisjoint(iter_ngrams(key)) for key in keys], bool)
    short_rows = [row for row, key in enumerate(keys) if len(key) < ngram_length]
    has_overlap[short_rows] = is_substring_of([texts[row] for row in short_rows], held_out)
    return has_overlap


def assign_folds(examples: Examples, fold_count: int, seed: int) -> np.ndarray:
    """Assigns stratified folds, with duplicates in the same fold.

    Args:
        examples: The labelled texts.
        fold_count: The number of folds.
        seed: The random seed.

    Returns:
        The fold index of each text, `[texts]`.
    """
    return _rank_by_class(examples, seed) % fold_count


def hold_out_rows(dataset: Dataset, mask: np.ndarray) -> tuple[Dataset, Examples]:
    """Removes training texts, and the clauses that occur in them.

    Args:
        dataset: The dataset.
        mask: bool `[training texts]`, true for the texts to remove.

    Returns:
        The remaining dataset, and the removed examples.
    """
    held_out = dataset.train.take(np.flatnonzero(mask))
    train = dataset.train.take(np.flatnonzero(~mask))
    clauses = drop_contained_clauses(dataset.clauses, held_out)
    return dataclasses.replace(dataset, train=train, clauses=clauses), held_out


def split_validation(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Creates a stratified validation split.

    Args:
        dataset: The dataset, which is returned unchanged if it has validation texts.
        fraction: The fraction of each class to hold out.
        seed: The random seed.

    Returns:
        The dataset, with the held-out texts moved from `train` to `validation`.
    """
    if len(dataset.validation):
        return dataset
    ranks = _rank_by_class(dataset.train, seed)
    numerator, denominator = fractions.Fraction(fraction).limit_denominator().as_integer_ratio()
    # Systematic sampling: a rank is selected where `fraction` times the count passes an integer.
    is_selected = (ranks + 1) * numerator // denominator > ranks * numerator // denominator
    remainder, validation = hold_out_rows(
        dataset, is_selected if is_selected.any() else ranks == ranks.max()
    )
    return dataclasses.replace(remainder, validation=validation)


def drop_contained_clauses(clauses: Examples, texts: Examples) -> Examples:
    """Drops clauses by substring search, since a clause file may use other boundaries.

    Args:
        clauses: Labelled clauses.
        texts: Held-out texts.

    Returns:
        The clauses that occur in none of `texts`.
    """
    return clauses.take(np.flatnonzero(~is_substring_of(clauses.texts, texts.texts)))


def select_fold(dataset: Dataset, fold: int, folds: int, seed: int) -> Dataset:
    """Creates one split of a cross-validation.

    Args:
        dataset: The dataset.
        fold: The 0-based index of the test fold.
        folds: The number of folds.
        seed: The random seed.

    Returns:
        The dataset, with that fold moved from `train` to `test`.

    Raises:
        RhotlError: There are fewer distinct training texts than `folds`.
    """
    fold_indices = assign_folds(dataset.train, folds, seed)
    if fold_indices.max(initial=0) < folds - 1:
        raise RhotlError(
            f"There are too few different training texts for {folds} folds; use fewer --folds."
        )
    remainder, held_out = hold_out_rows(dataset, fold_indices == fold)
    return dataclasses.replace(remainder, test=held_out)


def _rank_by_class(examples: Examples, seed: int) -> np.ndarray:
    """Returns each text's rank by class, random within a class. Duplicates have the same rank."""
    groups, keys = factorize_items(map(get_deduplication_key, examples.texts))
    _, first_rows = np.unique(groups, return_index=True)
    shuffled = np.random.default_rng(seed).permutation(len(keys))
    order = np.lexsort((shuffled, examples.classes[first_rows]))
    return np.argsort(order)[groups]
