"""Shape buckets, which bound the number of compiled shapes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rhotl.config import MAX_CHARACTERS
from rhotl.features.featurizer import EncodedTexts, TextSizes
from rhotl.features.packing import BatchShape, PackedShape, PackingPlan, assign_first_fit
from rhotl.features.vocabulary import Vocabulary


class InferenceShapes(NamedTuple):
    """The batch shapes that inference compiles on one kind of device.

    Attributes:
        small: For a call whose texts fit in one batch.
        large: For increasingly long texts. The last holds any text within the limit.
    """

    small: tuple[BatchShape, ...]
    large: tuple[BatchShape, ...]


_LONGEST_TEXT_SHAPE = BatchShape(
    PackedShape(MAX_CHARACTERS, 1), PackedShape(MAX_CHARACTERS // 2 + 1, 1), 4
)
CPU_INFERENCE_SHAPES = InferenceShapes(
    small=(
        BatchShape(PackedShape(64, 2), PackedShape(16, 1), 4),
        BatchShape(PackedShape(64, 16), PackedShape(32, 8), 64),
    ),
    large=(
        BatchShape(PackedShape(64, 128), PackedShape(32, 36), 512),
        BatchShape(PackedShape(512, 16), PackedShape(256, 4), 64),
        BatchShape(PackedShape(4096, 2), PackedShape(2048, 1), 8),
        _LONGEST_TEXT_SHAPE,
    ),
)
# On an accelerator, time depends on the sequence length and hardly on the number of rows.
ACCELERATOR_INFERENCE_SHAPES = InferenceShapes(
    small=CPU_INFERENCE_SHAPES.small[1:],
    large=(
        BatchShape(PackedShape(64, 1024), PackedShape(32, 288), 4096),
        BatchShape(PackedShape(512, 128), PackedShape(256, 32), 512),
        BatchShape(PackedShape(4096, 16), PackedShape(2048, 8), 64),
        _LONGEST_TEXT_SHAPE,
    ),
)
INFERENCE_SHAPES = CPU_INFERENCE_SHAPES.small + CPU_INFERENCE_SHAPES.large
_MAX_UTILIZATION = 0.98  # Greedy packing leaves gaps.

_MIN_EMBEDDING_ROWS = 4096
_MAX_COARSE_EMBEDDING_ROWS = 8192  # Above this, Adam's updates of padding rows are costly.


def plan_inference_batches(
    encoded: EncodedTexts, shapes: InferenceShapes = CPU_INFERENCE_SHAPES
) -> Iterator[PackingPlan]:
    """Plans batches that hold each text once. A long text slows only its own batch.

    Args:
        encoded: The features of the texts.
        shapes: The shapes to choose from.

    Returns:
        An iterator over the packing plans.
    """
    return _plan_batches(encoded, shapes, is_first=True, is_last=True)


def plan_chunked_batches(
    chunks: Iterable[EncodedTexts], text_count: int, shapes: InferenceShapes = CPU_INFERENCE_SHAPES
) -> Iterator[tuple[np.ndarray, EncodedTexts, PackingPlan]]:
    """Plans batches across chunks; texts that fill no batch are deferred to the next chunk.

    Args:
        chunks: The features of the texts.
        text_count: The number of texts in all chunks.
        shapes: The shapes to choose from.

    Yields:
        The indices of a batch's texts among all texts, and the arguments of `pack_batch`.
    """
    pending, indices, seen_count = None, np.arange(0), 0
    for chunk in chunks:
        encoded = chunk if pending is None else pending + chunk
        indices, seen_count = (
            np.append(indices, seen_count + np.arange(len(chunk))),
            seen_count + len(chunk),
        )
        is_pending = np.ones(len(encoded), bool)
        for plan in _plan_batches(
            encoded, shapes, is_first=pending is None, is_last=seen_count == text_count
        ):
            is_pending[plan.text_indices] = False
            yield indices[plan.text_indices], encoded, plan
        if seen_count < text_count:
            pending, indices = encoded.take(np.flatnonzero(is_pending)), indices[is_pending]


def _plan_batches(
    encoded: EncodedTexts, shapes: InferenceShapes, is_first: bool, is_last: bool
) -> Iterator[PackingPlan]:
    texts = np.arange(len(encoded))
    # For the remainder of many texts, compiling a smaller shape would cost more than it saves.
    if is_first and is_last and (single_plan := assign_first_fit(encoded, texts, shapes.small)):
        yield single_plan
        return
    sizes = encoded.compute_sizes()
    for level, shape in enumerate(shapes.large):
        fits = (sizes.max_clause_lengths[texts] <= shape.tokens.sequence_length) & (
            (sizes.clause_counts[texts] <= shape.clauses.sequence_length)
            & (sizes.token_counts[texts] <= shape.tokens.size)
        )
        if fits.any():
            yield from _fill_batches(encoded, texts[fits], sizes, shapes.large[level:], is_last)
            texts = texts[~fits]


def _fill_batches(
    encoded: EncodedTexts,
    texts: np.ndarray,
    sizes: TextSizes,
    shapes: Sequence[BatchShape],
    flush: bool,
) -> Iterator[PackingPlan]:
    """Yields batches that nearly fill `shapes[0]`; a text too large for it uses a later shape."""
    shape = shapes[0]
    budgets = [
        (
            np.append(0, np.cumsum(sizes.token_counts[texts])),
            int(_MAX_UTILIZATION * shape.tokens.size),
        ),
        (
            np.append(0, np.cumsum(sizes.clause_counts[texts])),
            int(_MAX_UTILIZATION * shape.clauses.size),
        ),
    ]

    def plan_batch(indices: np.ndarray) -> PackingPlan | None:
        return assign_first_fit(encoded, indices, shapes if len(indices) == 1 else [shape])

    start = 0
    while start < len(texts):
        ends = [
            np.searchsorted(cumulative, cumulative[start] + capacity, "right") - 1
            for cumulative, capacity in budgets
        ]
        count = max(1, min(shape.text_count, int(min(ends)) - start))
        if start + count == len(texts) and not flush:
            return
        # Long clauses, such as unsplit texts, leave wider gaps; the excess goes to the next batch.
        while not (plan := plan_batch(texts[start : start + count])):
            assert count > 1, "The last shape holds any text."
            count -= max(1, count // 16)
        yield plan
        start += count


def pad_vocabulary(vocabulary: Vocabulary, used_rows: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
    """Appends tokens that no text can contain, until both sizes are bucket sizes.

    Args:
        vocabulary: The tokens.
        used_rows: `[used]`, the ids that training updates.

    Returns:
        Both arguments, padded.
    """
    used_padding = len(vocabulary) + np.arange(_round_up_row_count(len(used_rows)) - len(used_rows))
    padding = range(len(vocabulary), _round_up_row_count(len(vocabulary) + len(used_padding)))
    return vocabulary.add_tokens(f"\n{row}" for row in padding), np.append(used_rows, used_padding)


def _round_up_row_count(count: int) -> int:
    return round_up_to_bucket(
        max(count, _MIN_EMBEDDING_ROWS), 1 if count <= _MAX_COARSE_EMBEDDING_ROWS else 3
    )


def round_up_to_bucket(size: float, digits: int) -> int:
    """Rounds `size` up to an integer with at most `digits` significant bits."""
    step = 2 ** max(0, math.ceil(size).bit_length() - digits)
    return math.ceil(size / step) * step
