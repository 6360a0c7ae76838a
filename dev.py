"""usage: python3 dev.py demo | test [pytest flags]

Sets up a virtual environment in .venv if needed, then labels a few reviews or runs every check.
It needs nothing but Python 3.11 or newer, and a network to install packages.
"""

import hashlib
import os
import pathlib
import subprocess
import sys
import venv

ROOT = pathlib.Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT / ".venv"
SCRIPTS_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
DEMO_REVIEWS = [
    "房间很干净，服务也热情。",
    "外观还行，但是电池太差了，不推荐。",
    "味道一般，价格也一般。",
]


def run_program(program: str, *arguments: str) -> None:
    if exit_status := subprocess.call([str(SCRIPTS_DIRECTORY / program), *arguments], cwd=ROOT):
        sys.exit(exit_status)


def install_package(target: str) -> None:
    """Installs `target` into .venv, unless it was installed from the same setup.cfg."""
    digest = hashlib.sha256((ROOT / "setup.cfg").read_bytes() + target.encode()).hexdigest()
    marker_file = VENV_DIRECTORY / f"installed-{digest[:16]}"
    if marker_file.exists():
        return
    print("Installing into .venv; the first time takes a few minutes.", flush=True)
    if not any(SCRIPTS_DIRECTORY.glob("pip*")):
        venv.create(VENV_DIRECTORY, with_pip=True, symlinks=os.name != "nt")
    flags = "-q", "--disable-pip-version-check", "--no-compile"  # Most modules are never imported.
    run_program("python", "-m", "pip", "install", *flags, "-e", target)
    marker_file.touch()


def run_demo() -> None:
    install_package(".")
    run_program("rhotl", "predict", *DEMO_REVIEWS)
    run_program("rhotl", "explain", DEMO_REVIEWS[1])


def run_checks(*pytest_flags: str) -> None:
    install_package(".[test]")
    run_program("ruff", "check", ".")
    run_program("ruff", "format", "--check", ".")
    run_program("mypy")
    run_program("lint-imports")
    run_program("mkdocs", "build", "--strict")
    run_program(
        "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", *pytest_flags
    )


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("rhotl needs Python 3.11 or newer.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip leaves compiling to the first import.
    if sys.argv[1:] == ["demo"]:
        run_demo()
    elif sys.argv[1:2] == ["test"]:
        run_checks(*sys.argv[2:])
    else:
        sys.exit(__doc__)
