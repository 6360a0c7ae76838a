"""Chunks a stream, and numbers its distinct or repeated items."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

_Item = TypeVar("_Item")


def iter_chunks(
    items: Iterable[_Item], limit: int, get_size: Callable[[Any], int] = len, overhead: int = 1
) -> Iterator[list[_Item]]:
    """Groups consecutive items into chunks.

    Args:
        items: The items, which are consumed lazily.
        limit: A chunk ends with the item that brings its size to this value or above.
        get_size: Returns the size of an item.
        overhead: A constant added to the size of each item.

    Yields:
        Non-empty lists of items.
    """
    chunk, chunk_size = [], 0
    for item in items:
        chunk.append(item)
        chunk_size += get_size(item) + overhead
        if chunk_size >= limit:
            yield chunk
            chunk, chunk_size = [], 0
    if chunk:
        yield chunk


def factorize_items(items: Iterable[_Item]) -> tuple[np.ndarray, list[_Item]]:
    """Dictionary-encodes items.

    Args:
        items: Hashable values.

    Returns:
        int64 `[items]`, indices into the distinct items; and those, in order of first occurrence.
    """
    ids: dict[_Item, int] = {}
    return np.fromiter((ids.setdefault(item, len(ids)) for item in items), np.int64), list(ids)


def enumerate_occurrences(items: Iterable[_Item]) -> Iterator[tuple[_Item, int]]:
    """Makes repeated items distinct.

    Args:
        items: Hashable values.

    Yields:
        Each item, and its 1-based occurrence number.
    """
    counts: collections.Counter[_Item] = collections.Counter()
    for item in items:
        counts[item] += 1
        yield item, counts[item]
