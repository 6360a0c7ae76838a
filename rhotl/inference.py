"""Batched inference of a network on encoded texts."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from rhotl.features.bucketing import (
    ACCELERATOR_INFERENCE_SHAPES,
    CPU_INFERENCE_SHAPES,
    InferenceShapes,
    plan_chunked_batches,
    plan_inference_batches,
)
from rhotl.features.featurizer import EncodedTexts, TokenizedTexts
from rhotl.features.packing import Batch, BatchShape, PackingPlan, make_empty_batch, pack_batch
from rhotl.layers.dense import PROJECTION_COLLECTION
from rhotl.models.base import Network, NetworkOutputs, Variables, to_class_logits
from rhotl.runtime.devices import require_usable_backend
from rhotl.runtime.dispatch import get_default_platform, prefetch_map

BatchResults = list[tuple[PackingPlan, NetworkOutputs]]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREAD_COUNT = 4  # Enough to keep up with the featurizing thread.
_MAX_PENDING_BATCHES = 16
# Batches already run in parallel, so splitting a CPU kernel over threads only adds synchronization.
_COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class ScoredTexts(NamedTuple):
    """The features of some texts, and a model's outputs for them."""

    tokenized: TokenizedTexts
    encoded: EncodedTexts
    results: BatchResults
    text_probabilities: np.ndarray  # [texts, classes]; NaN for a text with no known token.
    clause_probabilities: np.ndarray  # [clauses, classes]


@functools.partial(jax.jit, static_argnums=0, compiler_options=_COMPILER_OPTIONS)
def apply_network(network: Network, variables: Variables, batch: Batch) -> NetworkOutputs:
    """Runs a network in inference mode, compiled once for each network and batch shape.

    Args:
        network: A static argument.
        variables: Its variables.
        batch: The packed texts.

    Returns:
        The outputs, packed like `batch`.
    """
    return network.apply(variables, batch)  # type: ignore[return-value]


@functools.partial(jax.jit, static_argnums=0)
def _project_embeddings(network: Network, variables: Variables) -> Variables:
    return network.apply(
        variables, make_empty_batch(CPU_INFERENCE_SHAPES.small[0]), mutable=[PROJECTION_COLLECTION]
    )[1]


def get_inference_shapes() -> InferenceShapes:
    """Returns the batch shapes for JAX's default device."""
    return CPU_INFERENCE_SHAPES if get_default_platform() == "cpu" else ACCELERATOR_INFERENCE_SHAPES


class InferenceRunner:
    """A network and its weights, on a device."""

    def __init__(self, network: Network, variables: Variables) -> None:
        require_usable_backend()
        self._network, self._variables = network, jax.device_put(variables)
        self._tables_by_precision: dict[str | None, Variables] = {}
        self._table_lock = threading.Lock()

    def run_batch(self, batch: Batch, shape: BatchShape) -> NetworkOutputs:
        """Returns the network's outputs for `batch`, whose shape is `shape`."""
        return apply_network(self._network, self.get_variables(shape), batch)

    def get_variables(self, shape: BatchShape) -> Variables:
        """Returns the variables on the device, with projected embeddings if `shape` is large."""
        require_usable_backend()
        if shape in CPU_INFERENCE_SHAPES.small:  # Projecting the whole matrix would cost more.
            return self._variables
        precision = jax.default_matmul_precision.value  # The tables are matmul results.
        with self._table_lock:
            if precision not in self._tables_by_precision:
                tables = _project_embeddings(self._network, self._variables)
                self._tables_by_precision[precision] = tables
        return {**self._variables, **self._tables_by_precision[precision]}

    def compute_outputs(self, encoded: EncodedTexts) -> BatchResults:
        """Returns the packing plan and all network outputs of each batch of `encoded`."""
        return apply_to_batches(self.run_batch, encoded)

    def compute_logits(self, chunks: Iterable[EncodedTexts], text_count: int) -> np.ndarray:
        """Runs the network on worker threads while the next chunk is featurized.

        Args:
            chunks: The features of the texts.
            text_count: The number of texts in all chunks.

        Returns:
            `[text_count, classes]`.
        """
        logits = np.empty((text_count, self._network.class_count), np.float32)

        def compute_batch(item: tuple[np.ndarray, Batch, BatchShape]) -> None:
            rows, batch, shape = item
            outputs = self.run_batch(batch, shape)
            logits[rows] = extract_text_logits(self._network, outputs, len(rows))

        # This thread packs: a worker would wait for the GIL after each NumPy call.
        planned = plan_chunked_batches(chunks, text_count, get_inference_shapes())
        packed = ((rows, pack_batch(encoded, plan), plan.shape) for rows, encoded, plan in planned)
        _map_on_threads(compute_batch, packed)
        return logits


def compile_batch_shapes(function: Callable[[Batch, BatchShape], object]) -> None:
    """Calls `function` on an empty batch of every shape of the default device."""
    for shape in itertools.chain(*get_inference_shapes()):
        jax.block_until_ready(function(make_empty_batch(shape), shape))


def apply_to_batches(
    function: Callable[[Batch, BatchShape], _Result], encoded: EncodedTexts
) -> list[tuple[PackingPlan, _Result]]:
    """Packs texts into batches for the default device, and runs them on worker threads.

    Args:
        function: Maps a batch and its shape to a tree of arrays.
        encoded: The features of the texts.

    Returns:
        The packing plan of each batch, and its result as NumPy arrays.
    """

    def compute_batch(plan: PackingPlan) -> tuple[PackingPlan, _Result]:
        return plan, jax.device_get(function(pack_batch(encoded, plan), plan.shape))

    return _map_on_threads(compute_batch, plan_inference_batches(encoded, get_inference_shapes()))


def extract_text_logits(network: Network, outputs: NetworkOutputs, text_count: int) -> np.ndarray:
    """Copies a batch's text logits to the host.

    Args:
        network: Its head determines the conversion to class logits.
        outputs: Its outputs for one batch.
        text_count: The number of texts that are not padding.

    Returns:
        `[text_count, classes]`.
    """
    rows = np.asarray(outputs.text_logits)[:text_count]
    return to_class_logits(network.config.head, network.class_count, rows)


def softmax(logits: np.ndarray) -> np.ndarray:
    """On the host: as a JAX function it would be compiled anew for each number of texts."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def _map_on_threads(function: Callable[[_Item], _Result], items: Iterator[_Item]) -> list[_Result]:
    """One batch keeps one core busy, and JAX runs the batches of one thread in turn."""
    first_items, thread_count = list(itertools.islice(items, 2)), _get_worker_thread_count()
    items = itertools.chain(first_items, items)
    if len(first_items) < 2 or thread_count == 0:
        return list(map(function, items))
    return list(prefetch_map(function, items, thread_count, _MAX_PENDING_BATCHES))


def _get_worker_thread_count() -> int:
    """Stays within `PJRT_NPROC`, XLA's limit on CPU cores, of which the caller uses one."""
    core_count = os.environ.get("PJRT_NPROC", "")
    if not core_count.isdecimal():
        return _MAX_THREAD_COUNT
    return max(0, min(_MAX_THREAD_COUNT, int(core_count) - 1))
