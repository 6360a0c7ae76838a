"""Chooses the reviews that a report lists, and the clauses that it quotes."""

import collections
import re
from collections.abc import Iterable, Mapping

import numpy as np

MAX_SAMPLE_REVIEWS = 5_000
MAX_SAMPLE_CHARACTERS = 1_500_000
QUOTE_COUNT = 3

_MAX_QUOTE_CANDIDATES = 200
_MAX_QUOTE_SIMILARITY = 0.6
_QUOTE_TOKEN_RANGE = (8, 20)
_TOKEN = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")


def sample_reviews(
    text_lengths: np.ndarray, strata: Iterable[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """Draws from all strata in turn, so that small ones are represented too.

    Args:
        text_lengths: The number of characters in each review.
        strata: Triples of review indices, the stratum id of each of those, and a weight. In each
            turn, a stratum contributes `weight` reviews.

    Returns:
        Sorted review indices: all of them, if they are within both `MAX_SAMPLE_` limits.
    """
    random_keys = np.random.default_rng(0).permutation(len(text_lengths))
    turns = random_keys.astype(float)
    for review_indices, stratum_ids, weight in strata:
        order = np.lexsort((random_keys[review_indices], stratum_ids))
        sorted_ids = stratum_ids[order]
        ranks = np.arange(len(order)) - np.searchsorted(sorted_ids, sorted_ids)
        np.minimum.at(turns, review_indices[order], ranks / weight)
    selected = np.lexsort((random_keys, turns))[:MAX_SAMPLE_REVIEWS]
    return np.sort(selected[np.cumsum(text_lengths[selected]) <= MAX_SAMPLE_CHARACTERS])


def select_quotes(confidences: Mapping[str, float]) -> list[str]:
    """Selects typical, dissimilar clauses by maximal marginal relevance.

    Args:
        confidences: For each candidate clause, the strength of its polarity, from 0 to 1.

    Returns:
        Up to `QUOTE_COUNT` clauses.
    """
    clauses = sorted(confidences, key=lambda clause: -confidences[clause])[:_MAX_QUOTE_CANDIDATES]
    tokens = {clause: frozenset(_TOKEN.findall(clause.lower())) for clause in clauses}
    frequencies = collections.Counter(token for each in tokens.values() for token in each)
    min_tokens, max_tokens = _QUOTE_TOKEN_RANGE
    relevances = {}
    for clause, each in tokens.items():
        if each:
            typicality = sum(frequencies[token] for token in each) / len(each) / len(clauses)
            length = len(_TOKEN.findall(clause))  # Repeats make it long, but not informative.
            length_factor = min(1, len(each) / min_tokens, max_tokens / length) ** 2
            relevances[clause] = confidences[clause] ** 2 * length_factor * typicality**0.25
    quotes: list[str] = []
    while relevances and len(quotes) < QUOTE_COUNT:
        quotes.append(max(relevances, key=relevances.__getitem__))
        quoted = tokens[quotes[-1]]
        for clause in list(relevances):
            similarity = len(quoted & tokens[clause]) / min(len(quoted), len(tokens[clause]))
            relevances[clause] *= 1 - similarity / 2
            if similarity > _MAX_QUOTE_SIMILARITY:
                del relevances[clause]
    return quotes
