import threading

import jax
import jax.numpy as jnp
import pytest

from rhotl.runtime.dispatch import get_default_platform, prefetch_map, run_steps
from tests.schedules import get_trip_counts, use_accelerator_schedule


def make_summation():
    """Returns a new compiled function of `count` that sums 1, ..., `count`."""
    return jax.jit(lambda count: run_steps(lambda i, total: total + i + 1, jnp.int32(0), count, 5))


@pytest.mark.parametrize("is_accelerator", [False, True])
def test_run_steps_stops_at_count(is_accelerator, monkeypatch):
    if is_accelerator:
        use_accelerator_schedule(monkeypatch)
    assert list(map(make_summation(), [0, 3, 5])) == [0, 6, 15]


@pytest.mark.parametrize(("platform", "expected"), [("cpu", None), ("cuda", 5), ("tpu", 5)])
def test_run_steps_trip_count(platform, expected):
    assert get_trip_counts(make_summation(), platform, 3) == [expected]


def test_default_platform_follows_default_device():
    with jax.default_device(jax.devices("cpu")[0]):
        assert get_default_platform() == "cpu"


@pytest.mark.parametrize("thread_count", [1, 4])
def test_prefetch_preserves_order(thread_count):
    assert list(prefetch_map(str, range(20), thread_count)) == list(map(str, range(20)))


def test_prefetch_runs_ahead_of_consumer():
    events = [threading.Event() for _ in range(3)]
    results = prefetch_map(threading.Event.set, events)
    next(results)
    assert events[1].wait(timeout=60) and not events[2].is_set()


def test_prefetch_inherits_matmul_precision():
    with jax.default_matmul_precision("bfloat16"):
        precisions = list(prefetch_map(lambda _: jax.default_matmul_precision.value, range(2)))
    assert precisions == ["bfloat16"] * 2


def test_prefetch_raises_at_failed_item():
    results = prefetch_map(lambda divisor: 1 / divisor, [1, 0, 2])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
