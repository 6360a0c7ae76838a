import importlib.metadata
import os
import pathlib
import shutil
import tempfile

import pytest

import rhotl
from rhotl.cli.main import main
from rhotl.cli.process import enable_compilation_cache


def pytest_configure(config):
    """Compiling is most of the suite's time: do less of it, and share it with child processes."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache.name
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones reject the flag.
            # The older code generator compiles in half the time.
            flags = os.environ.get("XLA_FLAGS", ""), "--xla_cpu_use_fusion_emitters=false"
            os.environ["XLA_FLAGS"] = " ".join(flags).strip()
        os.environ["OMP_NUM_THREADS"] = "1"  # The workers already use every core.
    enable_compilation_cache()


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """A small model of the sample, trained by the command."""
    directory = tmp_path_factory.mktemp("trained") / "model"
    flags = ["--hidden_size=16", "--embedding_size=16", "--epochs=6"]
    assert main(["train", f"--output={directory}", *flags]) == 0
    return directory


@pytest.fixture(scope="session")
def model(model_dir):
    return rhotl.load(model_dir)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RHOTL_DATA"):
        pytest.skip("RHOTL_DATA is not set")
    return pathlib.Path(os.environ["RHOTL_DATA"])


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Module-scoped: while Playwright is open, `asyncio.run` fails."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)
