"""Orbax checkpoints tied to one run fingerprint."""

import contextlib
import dataclasses
import glob
import json
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from etils import epath

from rhotl.errors import RhotlError
from rhotl.runtime.devices import broadcast_from_primary_host, is_primary_host
from rhotl.utils.filesystem import is_bucket_path, list_directory, to_path

FORMAT_VERSION = 1
_TEMPORARY_SUFFIX = ".orbax-checkpoint-tmp"
_STEP_NAME = re.compile(f"step_([0-9]+)({re.escape(_TEMPORARY_SUFFIX)}.*)?")
_COMMIT_MARKER = "commit_success.txt"
_ITEMS = {"record", "state"}
_ENTRIES = {*_ITEMS, _COMMIT_MARKER, "_CHECKPOINT_METADATA"}


@dataclasses.dataclass(frozen=True)
class StepDirectory:
    """A checkpoint that rhotl wrote, or began to write."""

    path: epath.Path
    step: int
    is_committed: bool

    def delete(self) -> None:
        """Deletes the checkpoint, and keeps any file that the user added to its directory."""
        entries = list_directory(self.path)
        if _TEMPORARY_SUFFIX in self.path.name or {entry.name for entry in entries} <= _ENTRIES:
            self.path.rmtree(missing_ok=True)
            return
        for entry in entries:
            if entry.name in _ENTRIES:
                entry.rmtree()


def find_step_directories(directory: epath.Path) -> list[StepDirectory]:
    """Finds rhotl's checkpoints, ignoring other directories with similar names.

    Args:
        directory: The checkpoint directory.

    Returns:
        Committed and uncommitted checkpoints, by ascending step.
    """
    steps = []
    for path in list_directory(directory):
        if not ((match := _STEP_NAME.fullmatch(path.name)) and path.is_dir()):
            continue
        names = {entry.name for entry in list_directory(path)}
        if match[2] or names <= _ENTRIES or names >= _ITEMS:
            # Orbax commits by a rename on a disk, and by a marker object in a bucket.
            has_commit = _COMMIT_MARKER in names if is_bucket_path(path) else bool(names)
            steps.append(StepDirectory(path, int(match[1]), has_commit and not match[2]))
    return sorted(steps, key=lambda checkpoint: checkpoint.step)


def read_fingerprint(directory: epath.Path) -> dict[str, Any] | None:
    """Returns the fingerprint of the latest checkpoint in `directory`, if it has a readable one."""
    committed = [step.path for step in find_step_directories(directory) if step.is_committed]
    try:
        return json.loads((committed[-1] / "record" / "metadata").read_bytes())["identity"]
    except (LookupError, OSError, ValueError):  # `Checkpointer.restore` reports any damage.
        return None


@contextlib.contextmanager
def _preserve_root_logger() -> Iterator[None]:
    """Keeps Orbax's absl logging from calling `logging.basicConfig` if the root has no handler."""
    handler = None if logging.root.handlers else logging.lastResort
    if handler:
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        if handler:
            logging.root.removeHandler(handler)


class Checkpointer:
    """Saves and restores the latest training state.

    Every host must make the same calls; host 0 lists and deletes. Orbax's `CheckpointManager` is
    not used, because it deletes directories that it did not write.

    Args:
        directory: Where to save. If None, nothing is saved and Orbax is not imported.
        fingerprint: The settings and a digest of the data, as JSON values. A checkpoint with a
            different fingerprint is rejected.
    """

    def __init__(self, directory: epath.Path | None, fingerprint: Mapping[str, Any]) -> None:
        self._fingerprint = {"checkpoint format": FORMAT_VERSION, **fingerprint}
        self._directory = directory
        self._latest: StepDirectory | None = None
        if directory is None:
            return
        self._directory = directory = (
            to_path(directory) if is_bucket_path(directory) else directory.resolve()
        )
        steps = find_step_directories(directory) if is_primary_host() else []
        for checkpoint in steps:
            if checkpoint.is_committed:
                self._latest = checkpoint
            else:
                checkpoint.delete()
        self._latest = _broadcast_step_directory(directory, self._latest)

    def get_latest_step(self) -> int:
        """Returns the step of the latest checkpoint, or 0 if there is none."""
        return self._latest.step if self._latest else 0

    @_preserve_root_logger()
    def save(self, step: int, state: Any, metadata: Mapping[str, Any]) -> None:
        """Saves a checkpoint, then deletes the earlier ones.

        Args:
            step: The training step.
            state: A pytree of arrays.
            metadata: JSON values to store with it.
        """
        if self._directory is None or (self._latest and step == self._latest.step):
            return
        import orbax.checkpoint as ocp

        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            record=ocp.args.JsonSave({"identity": self._fingerprint, "notes": dict(metadata)}),
        )
        with self._translate_errors(
            "write", "Any earlier one is kept: fix the cause and pass --resume"
        ):
            digits = str(step)
            while is_primary_host() and (self._directory / f"step_{digits}").exists():
                digits = f"0{digits}"  # The user has a file or directory of that name.
            proposed = StepDirectory(self._directory / f"step_{digits}", step, is_committed=True)
            target = _broadcast_step_directory(self._directory, proposed)
            assert target is not None
            with _make_checkpointer(target.path) as checkpointer:
                checkpointer.save(target.path, args=items)
            self._latest = target
            for checkpoint in find_step_directories(self._directory) if is_primary_host() else []:
                if checkpoint.path != target.path:
                    checkpoint.delete()

    @_preserve_root_logger()
    def restore(self, template: Any) -> tuple[Any, dict[str, Any]] | None:
        """Restores the latest checkpoint.

        Args:
            template: A pytree with the expected shapes, dtypes and shardings.

        Returns:
            The state and its metadata, or None if there is no checkpoint.

        Raises:
            RhotlError: If the checkpoint is unreadable or has a different fingerprint.
        """
        if self._latest is None:
            return None
        import orbax.checkpoint as ocp

        path = self._latest.path

        def read_items(**items: Any) -> Any:
            with (
                self._translate_errors("read", "Pass --overwrite without --resume to restart"),
                _make_checkpointer(path) as checkpointer,
            ):
                return checkpointer.restore(path, args=ocp.args.Composite(**items))

        record = read_items(record=ocp.args.JsonRestore()).record
        saved = {**self._fingerprint, **record["identity"]}  # Ignores newer settings.
        if changed := [name for name, value in self._fingerprint.items() if saved[name] != value]:
            differences = "; ".join(
                f"{name} was {saved[name]} and is {self._fingerprint[name]}" for name in changed
            )
            raise RhotlError(f"Cannot resume from {self._directory}: {differences}.")
        targets = jax.tree.map(ocp.utils.to_shape_dtype_struct, template)
        return read_items(state=ocp.args.StandardRestore(targets)).state, record["notes"]

    @contextlib.contextmanager
    def _translate_errors(self, action: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax wraps storage errors in bare Exceptions.
            is_disk_full = "No space left" in str(error)
            cause = "the disk is full" if is_disk_full else repr(error).splitlines()[0][:1000]
            raise RhotlError(
                f"Could not {action} a checkpoint in {self._directory} ({cause}). {remedy}."
            ) from error


def _broadcast_step_directory(
    directory: epath.Path, local: StepDirectory | None
) -> StepDirectory | None:
    """Returns host 0's `local`, which is sent as its step and the digit count of its name."""
    message = (local.step, len(local.path.name.removeprefix("step_"))) if local else (0, 0)
    step, digit_count = map(int, broadcast_from_primary_host(message))
    if not digit_count:
        return None
    return StepDirectory(directory / f"step_{step:0{digit_count}d}", step, is_committed=True)


def _make_checkpointer(path: epath.Path) -> Any:
    import orbax.checkpoint as ocp

    # Orbax finds OCDBT shards with an unescaped glob, and commits no arrays if it matches nothing.
    # OCDBT also rewrites its manifest conditionally, which not every bucket server supports.
    use_ocdbt = glob.escape(str(path)) == str(path) and not is_bucket_path(path)
    registry = ocp.handlers.create_default_handler_registry(
        state=ocp.StandardCheckpointHandler(use_ocdbt=use_ocdbt), record=ocp.JsonCheckpointHandler()
    )
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=registry))
