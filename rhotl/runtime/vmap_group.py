"""Batches the compiled calls of several threads, one per trial, under `vmap`.

Small networks are bound by kernel launch latency, so batched trials add little time.
"""

import collections
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from rhotl.runtime.compilation import limit_compiled_code

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class VmapGroup:
    """A barrier at which `member_count` threads' calls are batched."""

    def __init__(self, member_count: int) -> None:
        self._member_count = self._active_count = member_count
        self._pending_calls: list[tuple[Callable, tuple, Future]] = []
        self._lock = threading.Lock()

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Blocks until every active member has made a call, then runs the calls under `vmap`.

        Args:
            function: A traceable function. Calls with equal function and shapes are batched.
            *arguments: Pytrees of arrays.

        Returns:
            `function(*arguments)`.
        """
        future: Future[_Result] = Future()
        with self._lock:
            self._pending_calls.append((function, arguments, future))
            self._dispatch_if_ready()
        return future.result()

    def leave(self) -> None:
        """Removes the calling thread from the group, so that the others do not wait for it."""
        with self._lock:
            self._active_count -= 1
            self._dispatch_if_ready()

    def _dispatch_if_ready(self) -> None:
        import jax

        if len(self._pending_calls) < self._active_count:
            return
        calls_by_signature = collections.defaultdict(list)
        for function, arguments, future in self._pending_calls:
            leaves, structure = jax.tree.flatten(arguments)
            shapes = tuple(map(jax.numpy.shape, leaves))
            calls_by_signature[function, structure, shapes].append((arguments, future))
        self._pending_calls = []
        for (function, _, _), calls in calls_by_signature.items():
            call_arguments, futures = zip(*calls, strict=True)
            try:  # Pad with duplicates to the member count, so that one batch size is compiled.
                results = _make_vmapped_function(function)(
                    (call_arguments * self._member_count)[: self._member_count]
                )
            except Exception as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=False):
                    future.set_result(result)


def run_vmapped(
    function: Callable[[_Item, VmapGroup], _Result], items: Sequence[_Item]
) -> list[Future[_Result]]:
    """Starts one thread per item. They are daemons, so that SIGINT need not wait for them.

    Args:
        function: Called with an item and the shared `VmapGroup`.
        items: The inputs.

    Returns:
        A future for each item's result.
    """
    limit_compiled_code()
    group = VmapGroup(len(items))
    futures: list[Future[_Result]] = [Future() for _ in items]

    def run_item(item: _Item, future: Future[_Result]) -> None:
        try:
            future.set_result(function(item, group))
        except Exception as error:
            future.set_exception(error)
        finally:
            group.leave()

    for pair in zip(items, futures, strict=True):
        threading.Thread(target=run_item, args=pair, daemon=True).start()
    return futures


@functools.lru_cache(maxsize=8)
def _make_vmapped_function(function: Callable) -> Callable[[Sequence[tuple]], list]:
    import jax

    def apply_vmapped(calls: Sequence[tuple]) -> list:
        results = jax.vmap(function)(*jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *calls))
        return [jax.tree.map(operator.itemgetter(index), results) for index in range(len(calls))]

    return jax.jit(apply_vmapped)
