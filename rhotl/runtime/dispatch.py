"""Keeps an accelerator busy: loops without host synchronization, and prefetching."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

_Carry = TypeVar("_Carry")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def get_default_platform() -> str:
    """Returns "cpu", "gpu" or "tpu": the platform of the device that JAX uses by default."""
    device = jax.default_device.value or jax.default_backend()
    return device if isinstance(device, str) else device.platform


def is_cpu_mesh(mesh: Mesh) -> bool:
    """Returns whether the devices of `mesh` are CPUs, as opposed to accelerators."""
    return mesh.devices.flat[0].platform == "cpu"


def run_steps(
    step: Callable[[Array, _Carry], _Carry],
    carry: _Carry,
    count: Array | int,
    max_count: int,
    is_padding_inert: bool = False,
) -> _Carry:
    """Computes `jax.lax.fori_loop(0, count, step, carry)`, with a static bound on accelerators.

    A GPU copies the predicate of a dynamic loop to the host in every iteration. So accelerators
    run all `max_count` steps, and discard the results of the padding steps.

    Args:
        step: maps an index and the carry to the next carry.
        carry: a tree of arrays.
        count: the number of steps, which may be traced.
        max_count: the upper bound of `count`.
        is_padding_inert: whether steps from `count` on leave the carry unchanged by themselves.

    Returns:
        The carry after `count` steps.
    """
    step = jax.jit(step)  # Both branches share one trace.

    def run_masked_step(carry: _Carry, index: Array) -> tuple[_Carry, None]:
        updated = step(index, carry)
        if not is_padding_inert:
            updated = jax.tree.map(lambda *pair: jnp.where(index < count, *pair), updated, carry)
        return updated, None

    indices = jnp.arange(max_count, dtype=jnp.int32)
    return jax.lax.platform_dependent(
        carry,
        cpu=lambda carry: jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), step, carry),
        default=lambda carry: jax.lax.scan(run_masked_step, carry, indices)[0],
    )


def prefetch_map(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    thread_count: int = 1,
    buffer_size: int | None = None,
) -> Generator[_Result, None, None]:
    """Computes `map(function, items)` on background threads, ahead of the consumer.

    The threads use the consumer's default device and matmul precision.

    Args:
        function: a thread-safe function. Its exception is raised in place of its result.
        items: the arguments, advanced on the consumer's thread.
        thread_count: the number of threads.
        buffer_size: the number of results computed in advance; `thread_count` by default.

    Yields:
        The results, in the order of `items`.
    """
    device, precision = jax.default_device.value, jax.default_matmul_precision.value

    def call_in_context(item: _Item) -> _Result:
        with jax.default_device(device), jax.default_matmul_precision(precision):  # Thread-local.
            return function(item)

    pending: collections.deque[Future[_Result]] = collections.deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for item in items:
            pending.append(executor.submit(call_in_context, item))
            if len(pending) > (buffer_size or thread_count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
