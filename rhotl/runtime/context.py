"""The context of a training run: its output directory, progress bar and stop requests."""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from rhotl.errors import RhotlError
from rhotl.runtime.checkpoints import find_step_directories
from rhotl.runtime.devices import is_primary_host, is_true_on_any_host
from rhotl.utils.filesystem import is_bucket_path, list_directory, to_path, validate_output_path

CHECKPOINT_DIRECTORY = "checkpoints"
# Followed by a SHA-256 digest, inside `CHECKPOINT_DIRECTORY`.
PRETRAINED_VECTORS_PREFIX = "pretrained_vectors_"
_LOCK_FILE = ".lock"


@dataclasses.dataclass(frozen=True)
class RunContext:
    """The default writes no checkpoints, shows no progress bar and never stops early."""

    checkpoint_directory: epath.Path | None = None  # A checkpoint found here is resumed.
    show_progress: bool = False
    is_stop_requested: Callable[[], bool] = lambda: False


@contextlib.contextmanager
def lock_output_directory(
    output: epath.PathLike, resume: bool, overwrite: bool
) -> Iterator[epath.Path]:
    """Locks an output directory for one run.

    Args:
        output: The directory, which is created if necessary. A new local one is removed again if
            the run raises `RhotlError` before it has saved a checkpoint or a result.
        resume: Whether to keep its checkpoints.
        overwrite: Whether it may hold earlier results.

    Yields:
        The directory for the run's checkpoints.
    """
    validate_output_path(output)
    directory, is_refused = to_path(output), True
    with contextlib.ExitStack() as stack:
        try:
            if is_primary_host():
                if directory.exists() and not directory.is_dir():
                    raise RhotlError(f"{output} is a file; give a directory.")
                is_new = not directory.exists()
                directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_acquire_lock(directory))
                if is_new and not is_bucket_path(directory):
                    stack.enter_context(_remove_if_unused(directory))
                _prepare_directory(directory, resume, overwrite)
            is_refused = False
        finally:
            is_refused = is_true_on_any_host(is_refused)  # The other hosts wait here.
        if is_refused:
            raise RhotlError(f"Host 0 could not use {output}; its message says why.")
        yield directory / CHECKPOINT_DIRECTORY


def _prepare_directory(directory: epath.Path, resume: bool, overwrite: bool) -> None:
    checkpoints = directory / CHECKPOINT_DIRECTORY
    steps = find_step_directories(checkpoints)
    results = [p for p in list_directory(directory) if p != checkpoints and p.name[0] != "."]
    if not (overwrite or (resume and steps)):
        if results:
            raise RhotlError(f"{directory} is not empty; choose another or pass --overwrite.")
        if steps:
            raise RhotlError(
                f"{directory} holds an unfinished run; pass --resume to continue it, "
                "or --overwrite to start again."
            )
    if not resume:
        for step in steps:
            step.delete()
        for path in filter(_is_vector_directory, list_directory(checkpoints)):
            path.rmtree()


def _is_vector_directory(path: epath.Path) -> bool:
    return re.fullmatch(PRETRAINED_VECTORS_PREFIX + "[0-9a-f]{64}", path.name) is not None


@contextlib.contextmanager
def _remove_if_unused(directory: epath.Path) -> Iterator[None]:
    """Without `--output`, `--resume` would take a failed run's directory for the latest run."""
    try:
        yield
    except RhotlError:
        checkpoints = directory / CHECKPOINT_DIRECTORY
        has_results = set(list_directory(directory)) - {checkpoints, directory / _LOCK_FILE}
        if not has_results and all(map(_is_vector_directory, list_directory(checkpoints))):
            shutil.rmtree(directory, ignore_errors=True)
        raise


@contextlib.contextmanager
def _acquire_lock(directory: epath.Path) -> Iterator[None]:
    if is_bucket_path(directory):
        # Buckets have no locks. The write reports a missing bucket or permission before training.
        try:
            (directory / _LOCK_FILE).write_bytes(b"")
        except OSError as error:
            raise RhotlError(
                f"Cannot write to {directory} ({error!r:.200}); check the bucket's name and access."
            ) from error
        yield
        return
    lock = filelock.FileLock(directory / _LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RhotlError(
            f"Another run is writing to {directory}; choose another directory."
        ) from None
    try:
        yield
    finally:
        lock.release()
