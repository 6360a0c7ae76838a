"""Bounds the compiled code that a long-lived process holds."""

import pathlib

# XLA maps three memory regions for each CPU kernel, and aborts the process when that fails. Linux
# allows 65,530 by default, and one training run adds a few thousand.
MAX_MAPPING_COUNT = 30_000
_MAPPINGS_FILE = pathlib.Path("/proc/self/maps")


def count_memory_mappings() -> int:
    """Returns the number of this process's memory mappings on Linux, and otherwise 0."""
    return _MAPPINGS_FILE.read_bytes().count(b"\n") if _MAPPINGS_FILE.exists() else 0


def limit_compiled_code() -> None:
    """Clears JAX's in-memory caches above `MAX_MAPPING_COUNT`. Call it before a new model."""
    if count_memory_mappings() > MAX_MAPPING_COUNT:
        import jax  # Deferred: the parent process of `rhotl reproduce` needs no JAX.

        jax.clear_caches()
