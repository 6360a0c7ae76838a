"""The Huffman tree and the Skip-gram update, which both training stages share.

Tokens are split at a random offset into blocks of `window + 1`, and each token predicts the others
in its block. Two tokens `k` apart are paired with probability `(window + 1 - k) / (window + 1)`,
which is word2vec's dynamic window up to a constant. The pairs of a block share its vectors and
nodes, so its logits are two matmuls: with the dense nodes near the root, which every block scores,
and with the sparse nodes gathered along its paths.
"""

import dataclasses
import functools
import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rhotl.losses import hierarchical_softmax_loss

DENSE_NODE_COUNT = 64
# Summing the gradients of thousands of pairs diverges where sequential SGD would not. So the step
# of each row is damped to the equivalent of at most MAX_PAIRS pairs, and until the learning rate
# times a bound on the curvature is at most MAX_CURVATURE, the stability limit of gradient descent.
MAX_PAIRS = 64
MAX_CURVATURE = 2
_MAX_UNROLLED_BLOCK_LENGTH = 10


class HuffmanPaths(NamedTuple):
    """The root-to-leaf path of each word, concatenated in flat arrays.

    Inner nodes are numbered by descending weight, so the root is 0 and parents precede children.
    """

    nodes: np.ndarray  # [steps]
    codes: np.ndarray  # [steps]; 1 is right
    lengths: np.ndarray  # [words]


def build_huffman_paths(weights: np.ndarray) -> HuffmanPaths:
    """Builds the binary tree with the minimum weighted depth.

    Args:
        weights: `[words]`, the frequencies of at least two words.

    Returns:
        The path of each word.
    """
    word_count = len(weights)
    root = 2 * word_count - 2
    parents, is_right = np.full(root + 1, root), np.zeros(root + 1, np.int8)
    heap = list(zip(weights.tolist(), range(word_count), strict=True))
    heapq.heapify(heap)
    for parent in range(word_count, root + 1):
        (left_weight, left), (right_weight, right) = heapq.heappop(heap), heapq.heappop(heap)
        parents[left] = parents[right] = parent
        is_right[right] = 1
        heapq.heappush(heap, (left_weight + right_weight, parent))

    ancestors = [np.arange(word_count)]
    while (ancestors[-1] != root).any():
        ancestors.append(parents[ancestors[-1]])
    paths = np.stack(ancestors[::-1], axis=1)
    on_path = paths != root
    children = paths[on_path]
    return HuffmanPaths(root - parents[children], is_right[children], on_path.sum(axis=1))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class HuffmanTree:
    """The paths of all words, split into dense nodes (nearest the root) and sparse nodes."""

    dense_signs: Int[Array, "words dense"]  # 1 for right, -1 for left, 0 if not on the path
    sparse_steps: Int[Array, " steps"]  # 2 * node + code, along each word's path
    sparse_starts: Int[Array, " words"]
    sparse_lengths: Int[Array, " words"]
    sparse_slot_count: int = dataclasses.field(metadata={"static": True})  # Nodes per block.


class SkipGramParams(NamedTuple):
    """The input embeddings and the vectors of the inner nodes."""

    inputs: Float[Array, "rows size"]  # A row is a word, or in the second stage a sense.
    dense_nodes: Float[Array, "dense size"]
    sparse_nodes: Float[Array, "nodes size"]


class Blocks(NamedTuple):
    """One batch of token blocks."""

    rows: Int[Array, "blocks length"]  # The input row of each token.
    words: Int[Array, "blocks length"]  # The word id of each token, as a target.
    lines: Int[Array, "blocks length"]  # -1 marks padding.
    phases: Float[Array, " blocks"]  # Uniform in [0, 1).


class PathCounts(NamedTuple):
    """How many of each token's targets pass through each node, and the fraction going right."""

    counts: Float[Array, "blocks length nodes"]
    right_fractions: Float[Array, "blocks length nodes"]


def build_tree(frequencies: np.ndarray, block_length: int) -> HuffmanTree:
    """Builds the Huffman tree in the layout that `update_params` reads.

    Args:
        frequencies: `[words]`, the counts after subsampling.
        block_length: the number of tokens per block.

    Returns:
        The tree, with as many sparse slots as the average block needs.
    """
    nodes, codes, lengths = build_huffman_paths(frequencies)
    words = np.repeat(np.arange(len(lengths)), lengths)
    is_dense = nodes < DENSE_NODE_COUNT
    dense_signs = np.zeros((len(lengths), DENSE_NODE_COUNT), np.int8)
    dense_signs[words[is_dense], nodes[is_dense]] = 2 * codes[is_dense] - 1
    sparse_steps = (2 * (nodes - DENSE_NODE_COUNT) + codes)[~is_dense]
    sparse_lengths = np.bincount(words[~is_dense], minlength=len(lengths))
    mean_node_count = block_length * np.average(sparse_lengths, weights=frequencies)
    return HuffmanTree(
        dense_signs=jnp.asarray(dense_signs),
        # One padding entry keeps the array non-empty when all nodes are dense.
        sparse_steps=jnp.asarray(np.pad(sparse_steps, (0, 1)).astype(np.int32)),
        sparse_starts=jnp.asarray((np.cumsum(sparse_lengths) - sparse_lengths).astype(np.int32)),
        sparse_lengths=jnp.asarray(sparse_lengths.astype(np.int32)),
        sparse_slot_count=8 * max(round(mean_node_count / 8), 1),
    )


def init_params(word_count: int, size: int, rng: np.random.Generator) -> SkipGramParams:
    """Initializes small uniform input embeddings and zero node vectors, as word2vec does.

    Args:
        word_count: the vocabulary size.
        size: the embedding size.
        rng: draws the input embeddings.

    Returns:
        Parameters whose rows are padded to whole cache lines. The padding columns have zero
        gradient, and stay zero.
    """
    width = 16 * math.ceil(size / 16)
    inputs = np.zeros((word_count, width), np.float32)
    inputs[:, :size] = (2 * rng.random((word_count, size), np.float32) - 1) / size
    dense_nodes = np.zeros((DENSE_NODE_COUNT, width), np.float32)
    sparse_nodes = np.zeros((max(word_count - 1 - DENSE_NODE_COUNT, 1), width), np.float32)
    return SkipGramParams(*map(jnp.asarray, (inputs, dense_nodes, sparse_nodes)))


def update_params(
    params: SkipGramParams,
    tree: HuffmanTree,
    blocks: Blocks,
    learning_rate: Float[Array, ""],
    all_gather: Callable[[Array], Array] = lambda values: values,
    damped: bool = True,
) -> tuple[SkipGramParams, Float[Array, " 2"]]:
    """Takes one step of damped gradient descent.

    Args:
        params: the current parameters, replicated on every device.
        tree: the Huffman tree.
        blocks: this device's shard of the batch.
        learning_rate: a scalar.
        all_gather: concatenates the arrays of all devices along the first axis, so that every
            replica applies the same update.
        damped: if false, the update is the plain gradient step.

    Returns:
        The updated parameters, and `[summed loss, pair count]` over all devices.
    """
    length = blocks.words.shape[1]
    pairs = _make_pair_mask(blocks.lines).astype(jnp.float32)
    dense_paths = _count_dense_paths(tree, blocks, pairs)
    node_ids, sparse_paths = _count_sparse_paths(tree, blocks, pairs)
    inputs, sparse_nodes = params.inputs[blocks.rows], params.sparse_nodes[node_ids]

    def compute_loss(dense_logits: Array, sparse_logits: Array) -> Array:
        return jnp.sum(
            hierarchical_softmax_loss(dense_logits, dense_paths.right_fractions, dense_paths.counts)
            + hierarchical_softmax_loss(
                sparse_logits, sparse_paths.right_fractions, sparse_paths.counts
            )
        )

    # The backward pass is explicit below the logits, so that damping and all-gathers operate on
    # these small arrays instead of the gradients of whole vectors.
    loss, (dense_errors, sparse_errors) = jax.value_and_grad(compute_loss, (0, 1))(
        jnp.einsum("bid,nd->bin", inputs, params.dense_nodes),
        jnp.einsum("bid,bnd->bin", inputs, sparse_nodes),
    )
    input_gradients = jnp.einsum("bin,nd->bid", dense_errors, params.dense_nodes) + jnp.einsum(
        "bin,bnd->bid", sparse_errors, sparse_nodes
    )
    dense_gradients = all_gather(jnp.einsum("bin,bid->nd", dense_errors, inputs)[None]).sum(0)
    rows, node_ids = all_gather(blocks.rows), all_gather(node_ids)

    # Blocks sample fewer pairs than word2vec's dynamic window, by this factor.
    learning_rate = learning_rate * length / (length - 1)

    def compute_curvature(vectors: Array) -> Array:
        """Returns the damping that one path adds to a row; a sigmoid's slope is at most 1/4."""
        return learning_rate / 4 * jnp.sum(vectors * vectors, axis=-1) / MAX_CURVATURE

    def compute_step_sizes(damping: Array) -> Array:
        return -learning_rate / jnp.maximum(damping * damped, 1)

    input_curvatures = jnp.maximum(compute_curvature(inputs), 1 / MAX_PAIRS)[..., None]
    node_curvatures = jnp.sum(
        dense_paths.counts * compute_curvature(params.dense_nodes)[None, None], axis=2
    )
    node_curvatures += jnp.sum(
        sparse_paths.counts * compute_curvature(sparse_nodes)[:, None], axis=2
    )
    input_damping = all_gather(jnp.maximum(node_curvatures, pairs.sum(2) / MAX_PAIRS))
    sparse_damping = all_gather(jnp.sum(sparse_paths.counts * input_curvatures, axis=1))
    input_step_sizes = compute_step_sizes(_sum_by_row(input_damping, rows, len(params.inputs)))
    dense_step_sizes = compute_step_sizes(
        all_gather(jnp.sum(dense_paths.counts * input_curvatures, axis=1)).sum(0)
    )
    sparse_step_sizes = compute_step_sizes(
        _sum_by_row(sparse_damping, node_ids, len(params.sparse_nodes))
    )
    sparse_updates = _sum_outer_products(
        all_gather(sparse_errors) * sparse_step_sizes[:, None], all_gather(inputs)
    )
    updated_params = SkipGramParams(
        scatter_add_rows(
            params.inputs, rows, input_step_sizes[..., None] * all_gather(input_gradients)
        ),
        params.dense_nodes + dense_step_sizes[:, None] * dense_gradients,
        scatter_add_rows(params.sparse_nodes, node_ids, sparse_updates),
    )
    return updated_params, all_gather(jnp.stack([loss, pairs.sum()])[None]).sum(0)


def scatter_add_rows(table: Array, rows: Array, updates: Array) -> Array:
    """Computes `table.at[rows].add(updates)` in the layout that XLA's CPU scatter does not copy.

    Args:
        table: `[table_rows, size]`.
        rows: `[...]`, indices that may repeat.
        updates: `[..., size]`.

    Returns:
        `[table_rows, size]`.
    """
    axes = jax.lax.ScatterDimensionNumbers((1, 2), (), (0,))
    return jax.lax.scatter_add(table, rows.reshape(-1, 1), updates.reshape(rows.size, 1, -1), axes)


def _make_pair_mask(lines: Int[Array, "blocks length"]) -> Bool[Array, "blocks length length"]:
    same_line = (lines[:, :, None] == lines[:, None, :]) & (lines[:, :, None] >= 0)
    return same_line & ~jnp.eye(lines.shape[1], dtype=bool)[None]


def _count_dense_paths(tree: HuffmanTree, blocks: Blocks, pairs: Array) -> PathCounts:
    signs = tree.dense_signs[blocks.words]
    counts, right_counts = (
        pairs @ path_mask.astype(pairs.dtype) for path_mask in (signs != 0, signs > 0)
    )
    return PathCounts(counts, right_counts / jnp.maximum(counts, 1))


def _count_sparse_paths(
    tree: HuffmanTree, blocks: Blocks, pairs: Array
) -> tuple[Array, PathCounts]:
    """Concatenates the sparse paths of each block into `tree.sparse_slot_count` slots.

    Padding every block to the longest would double the FLOPs. A block with too many nodes takes a
    systematic sample of them instead, weighted so that the gradient is unbiased.
    """
    lengths = jnp.where(blocks.lines >= 0, tree.sparse_lengths[blocks.words], 0)
    ends = jnp.cumsum(lengths, axis=1)
    stride = jnp.maximum(ends[:, -1:] / tree.sparse_slot_count, 1)
    path_indices = jnp.floor(
        jnp.arange(tree.sparse_slot_count)[None] * stride + blocks.phases[:, None] * stride
    )
    path_indices = path_indices.astype(jnp.int32)
    target_indices = jnp.minimum(
        jnp.sum(ends[:, None] <= path_indices[..., None], axis=2), ends.shape[1] - 1
    )
    origins = tree.sparse_starts[blocks.words] - (ends - lengths)
    path_steps = tree.sparse_steps.at[
        jnp.take_along_axis(origins, target_indices, 1) + path_indices
    ].get(mode="clip")
    slot_weights = jnp.where(path_indices < ends[:, -1:], stride, 0)
    counts = jnp.take_along_axis(pairs, target_indices[:, None], axis=2) * slot_weights[:, None]
    return path_steps // 2, PathCounts(counts, (path_steps % 2)[:, None].astype(jnp.float32))


def _sum_outer_products(
    errors: Float[Array, "blocks length nodes"], inputs: Float[Array, "blocks length size"]
) -> Float[Array, "blocks nodes size"]:
    """Returns `errors.mT @ inputs`. For short blocks XLA's CPU matmul would use one core."""
    if errors.shape[1] > _MAX_UNROLLED_BLOCK_LENGTH:
        return errors.mT @ inputs
    terms = (errors[:, i, :, None] * inputs[:, i, None] for i in range(errors.shape[1]))
    return functools.reduce(jnp.add, terms)


def _sum_by_row(values: Array, rows: Array, row_count: int) -> Array:
    """Returns, for each entry, the sum of `values` over all entries with the same row."""
    return jnp.zeros(row_count, values.dtype).at[rows].add(values)[rows]
