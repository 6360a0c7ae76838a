import importlib.resources
import subprocess
import sys
from unittest import mock

import jax
import pytest

import rhotl
from rhotl.runtime import compilation
from rhotl.runtime.vmap_group import run_vmapped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Mappings are counted on Linux.")

SCRIPT = """
import jax
import numpy as np
from rhotl.runtime import compilation

function = jax.jit(lambda values: values * 2)
function(np.zeros(1))
compilation.MAX_MAPPING_COUNT = compilation.count_memory_mappings() + 20
for size in range(2, 42):
    if {is_limited}:
        compilation.limit_compiled_code()
    function(np.zeros(size)).block_until_ready()
print(compilation.count_memory_mappings() - compilation.MAX_MAPPING_COUNT)
"""


class CachesCleared(Exception):
    pass


@pytest.mark.parametrize("is_limited", [False, True])
def test_mapping_count_is_bounded(is_limited):
    # In a subprocess, so that other tests keep their compiled code.
    command = [sys.executable, "-c", SCRIPT.format(is_limited=is_limited)]
    excess = int(subprocess.check_output(command))
    assert (excess < 50) == is_limited


@pytest.mark.parametrize(
    "call",
    [
        lambda: rhotl.train_dataset(rhotl.load_dataset("sample")),
        lambda: rhotl.embed([["a", "b"]]),
        lambda: rhotl.load(importlib.resources.files("rhotl.pretrained") / "en"),
        lambda: run_vmapped(print, []),
    ],
    ids=["train", "embed", "load", "run_vmapped"],
)
def test_entry_points_apply_the_limit(call, monkeypatch):
    monkeypatch.setattr(compilation, "MAX_MAPPING_COUNT", 0)
    monkeypatch.setattr(jax, "clear_caches", mock.Mock(side_effect=CachesCleared))
    with pytest.raises(CachesCleared):
        call()
