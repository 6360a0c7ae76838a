"""Sequence packing: lays clauses and texts end to end in rows to minimize padding."""

import heapq
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rhotl.features.featurizer import (
    ClauseFeatures,
    EncodedTexts,
    TokenFeatures,
    gather_group_indices,
)


class PackedShape(NamedTuple):
    """The shape of time-major packed arrays; a recurrent layer processes rows in parallel."""

    sequence_length: int
    row_count: int

    @property
    def size(self) -> int:
        return self.sequence_length * self.row_count


class BatchShape(NamedTuple):
    """The static shape of a batch, which determines the compiled code."""

    tokens: PackedShape
    clauses: PackedShape
    text_count: int


class Batch(NamedTuple):
    """The input of a network: whole texts, packed, on one device.

    Each clause occupies consecutive time steps of one token row, and each text consecutive steps of
    one clause row. An index equal to the size of the level above marks padding.

    Attributes:
        tokens: Each `[time, rows]`, int32.
        clause_of_token: `[time, rows]`, an index into the flattened clause arrays.
        clauses: Each `[clause_time, clause_rows]`, int32.
        text_of_clause: `[clause_time, clause_rows]`, the index of each clause's text.
        text_mask: `[texts]`, false for padding.
    """

    tokens: TokenFeatures
    clause_of_token: Any
    clauses: ClauseFeatures
    text_of_clause: Any
    text_mask: Any


class PackingPlan(NamedTuple):
    """The indices of a batch's items in an `EncodedTexts`, and their flat positions in it."""

    shape: BatchShape
    text_indices: np.ndarray
    clause_indices: np.ndarray
    clause_positions: np.ndarray
    text_of_clause: np.ndarray
    token_indices: np.ndarray
    token_positions: np.ndarray
    clause_of_token: np.ndarray


def assign_rows(lengths: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Assigns items to rows greedily: the longest first, each to the shortest row.

    Args:
        lengths: `[items]`.
        row_count: The number of rows.

    Returns:
        The row of each item and its offset in that row, each `[items]`.
    """
    order = np.argsort(-lengths, kind="stable")
    ends = list(range(row_count))  # A heap of `row_length * row_count + row`.
    encoded_starts = np.empty(len(lengths), np.int64)
    encoded_starts[order] = [
        heapq.heapreplace(ends, ends[0] + step) for step in (lengths[order] * row_count).tolist()
    ]
    return encoded_starts % row_count, encoded_starts // row_count


def assign_positions(
    encoded: EncodedTexts, texts: np.ndarray, shape: BatchShape
) -> PackingPlan | None:
    """Plans one batch. Nothing is truncated.

    Args:
        encoded: The features of all texts.
        texts: `[selected]`, the indices of the batch's texts.
        shape: The shape of the batch.

    Returns:
        The plan, or None if the texts do not fit.
    """
    clauses, text_offsets = gather_group_indices(encoded.text_offsets, texts)
    tokens, clause_offsets = gather_group_indices(encoded.clause_offsets, clauses)
    if (
        len(texts) > shape.text_count
        or (clause_positions := _find_positions(text_offsets, shape.clauses)) is None
    ):
        return None
    if (token_positions := _find_positions(clause_offsets, shape.tokens)) is None:
        return None
    text_of_clause = np.repeat(np.arange(len(texts)), np.diff(text_offsets))
    clause_of_token = np.repeat(clause_positions, np.diff(clause_offsets))
    return PackingPlan(
        shape,
        texts,
        clauses,
        clause_positions,
        text_of_clause,
        tokens,
        token_positions,
        clause_of_token,
    )


def assign_first_fit(
    encoded: EncodedTexts, texts: np.ndarray, shapes: Iterable[BatchShape]
) -> PackingPlan | None:
    """Plans one batch in the first shape that fits.

    Args:
        encoded: The features of all texts.
        texts: `[selected]`, the indices of the batch's texts.
        shapes: The candidates, in order of preference.

    Returns:
        The plan, or None if the texts fit none of `shapes`.
    """
    return next(filter(None, (assign_positions(encoded, texts, shape) for shape in shapes)), None)


def pack_batch(encoded: EncodedTexts, plan: PackingPlan) -> Batch:
    """Returns the features of `encoded` that `plan` selects, as a padded batch."""
    shape = plan.shape

    def pack_tokens(values: np.ndarray, padding: int = 0) -> np.ndarray:
        return scatter_values(values.astype(np.int32), plan.token_positions, shape.tokens, padding)

    def pack_clauses(values: np.ndarray, padding: int = 0) -> np.ndarray:
        return scatter_values(
            values.astype(np.int32), plan.clause_positions, shape.clauses, padding
        )

    return Batch(
        tokens=TokenFeatures(
            *(pack_tokens(feature[plan.token_indices]) for feature in encoded.tokens)
        ),
        clause_of_token=pack_tokens(plan.clause_of_token, shape.clauses.size),
        clauses=ClauseFeatures(
            *(pack_clauses(feature[plan.clause_indices]) for feature in encoded.clauses)
        ),
        text_of_clause=pack_clauses(plan.text_of_clause, shape.text_count),
        text_mask=np.arange(shape.text_count) < len(plan.text_indices),
    )


def make_empty_batch(shape: BatchShape) -> Batch:
    """Returns a batch of padding, for initializing or compiling a network."""
    empty, start = np.zeros(0, int), np.zeros(1, int)
    no_texts = EncodedTexts(
        TokenFeatures(*[empty] * len(TokenFeatures._fields)),
        ClauseFeatures(empty, empty),
        start,
        start,
    )
    return pack_batch(no_texts, PackingPlan(shape, *[empty] * 7))


def scatter_values(
    values: np.ndarray, positions: np.ndarray, sizes: tuple[int, ...], padding: int = 0
) -> np.ndarray:
    """Scatters rows into a padded array.

    Args:
        values: `[items, ...]`.
        positions: `[items]`, flat indices into `sizes`.
        sizes: The leading dimensions of the result.
        padding: The value of all other positions.

    Returns:
        `[*sizes, ...]`.
    """
    scattered = np.full((*sizes, *values.shape[1:]), padding, values.dtype)
    scattered.reshape(-1, *values.shape[1:])[positions] = values
    return scattered


def _find_positions(offsets: np.ndarray, shape: PackedShape) -> np.ndarray | None:
    """Returns each item's flat position, with every group consecutive in one row, or None."""
    lengths = offsets[1:] - offsets[:-1]
    if offsets[-1] > shape.size or lengths.max(initial=0) > shape.sequence_length:
        return None
    rows, starts = assign_rows(lengths, shape.row_count)
    if (starts + lengths).max(initial=0) > shape.sequence_length:
        return None
    steps = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return steps * shape.row_count + np.repeat(rows, lengths)
