"""Path handling and atomic writes."""

import contextlib
import importlib.resources
import json
import os
import pathlib
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath
from etils.epath.backend import fsspec_backend

from rhotl.errors import RhotlError
from rhotl.utils.extras import require_extra

_STAGING_DIRECTORY = ".incoming"
_COMMIT_MARKER = ".complete"


def to_path(path: epath.PathLike) -> epath.Path:
    """Converts a path, and expands `~`, which a shell does not expand after `--flag=`.

    Args:
        path: A local or `gs://` path.

    Returns:
        The equivalent `epath.Path`.

    Raises:
        RhotlError: `path` is another URL, or needs the `gcs` extra.
    """
    name = os.path.expanduser(path)
    if is_bucket_path(name):
        _configure_gcs(name)
    elif re.match(r"[A-Za-z][A-Za-z0-9+]+://", name):
        raise RhotlError(f"{name} is a URL; download it, and give a local or gs:// path.")
    return epath.Path(name)


def is_bucket_path(path: epath.PathLike) -> bool:
    """Returns whether `path` is a Google Cloud Storage path."""
    return os.fspath(path).startswith("gs://")


def get_suffix(path: epath.PathLike) -> str:
    """Returns the last suffix of `path` in lower case, such as ".csv"."""
    return pathlib.PurePath(str(path)).suffix.lower()


def list_directory(directory: epath.Path) -> list[epath.Path]:
    """Lists a directory, without a bucket's placeholder object.

    Args:
        directory: A local or `gs://` directory.

    Returns:
        The entries, or an empty list if `directory` does not exist.
    """
    if not directory.is_dir():
        return []
    return [path for path in directory.iterdir() if path != directory]


def validate_output_path(path: epath.PathLike) -> None:
    """Rejects bucket wildcards, which gcsfs would expand to move or delete other objects.

    Args:
        path: A local or `gs://` output path.

    Raises:
        RhotlError: `path` is a bucket path with a wildcard character.
    """
    if is_bucket_path(path) and (match := re.search(r"[\[\]*?#]", os.fspath(path))):
        raise RhotlError(
            f"{path} contains {match[0]!r}; choose a gs:// output without [, ], *, ? or #."
        )


def check_output_file(path: epath.PathLike, overwrite: bool) -> None:
    """Validates an output path. Call it before a long computation, to fail early.

    Args:
        path: The file to write.
        overwrite: Whether an existing file may be replaced.

    Raises:
        RhotlError: `path` is a directory, or exists and `overwrite` is false.
    """
    validate_output_path(path)
    if to_path(path).is_dir():
        raise RhotlError(f"{path} is a directory; give the name of a file to write.")
    if to_path(path).exists() and not overwrite:
        raise RhotlError(f"{path} already exists; choose another name or pass --overwrite.")


def check_not_input(output: epath.PathLike, inputs: Iterable[epath.PathLike]) -> None:
    """Protects the inputs of a command whose output omits some of their data.

    Args:
        output: The file to write.
        inputs: The files to read.

    Raises:
        RhotlError: `output` is one of `inputs`.
    """
    input_paths = (os.path.realpath(to_path(path)) for path in inputs)
    # "-" as both input and output names two streams, not one file.
    if to_path(output).exists() and os.path.realpath(to_path(output)) in input_paths:
        raise RhotlError(f"{output} is also an input; choose another name for the output.")


@contextlib.contextmanager
def write_atomically(path: epath.PathLike, overwrite: bool = False) -> Iterator[epath.Path]:
    """Writes one file atomically.

    Args:
        path: The file to write.
        overwrite: Whether an existing file may be replaced.

    Yields:
        A temporary path, which is renamed to `path` if the block raises no exception.
    """
    check_output_file(path, overwrite)
    target = to_path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if not is_bucket_path(target) and target.exists():
            os.close(os.open(temporary_path, os.O_CREAT, 0o600))  # `target` may be private.
        yield temporary_path
        check_output_file(path, overwrite)
        _copy_permissions(target, temporary_path)
        _replace_file(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def write_files_atomically(
    directory: epath.PathLike, overwrite: bool = False
) -> Iterator[epath.Path]:
    """Writes several files in one transaction, and keeps the directory's other files.

    A marker file commits the transaction before any file is moved. After a crash,
    `get_committed_path` resolves either all of the old files or all of the new ones.

    Args:
        directory: The output directory.
        overwrite: Whether existing files may be replaced.

    Yields:
        A staging directory to write the files in.
    """
    validate_output_path(directory)
    staging = to_path(directory) / _STAGING_DIRECTORY
    _commit_or_roll_back(staging)
    staging.mkdir(parents=True)
    try:
        yield staging
        for file in list_directory(staging):
            check_output_file(staging.parent / file.name, overwrite)
            _copy_permissions(staging.parent / file.name, file)
        (staging / _COMMIT_MARKER).touch()
    finally:
        _commit_or_roll_back(staging)


def get_committed_path(directory: epath.PathLike, name: str) -> epath.Path:
    """Resolves a file that `write_files_atomically` wrote.

    Args:
        directory: The output directory.
        name: The file's name.

    Returns:
        The path of its last committed version.
    """
    staging = to_path(directory) / _STAGING_DIRECTORY
    if (staging / _COMMIT_MARKER).exists() and (staging / name).exists():
        return staging / name
    return staging.parent / name


def _commit_or_roll_back(staging: epath.Path) -> None:
    """Moves the files of `staging` to its parent if they are committed, and deletes `staging`."""
    if (staging / _COMMIT_MARKER).exists():
        for file in list_directory(staging):
            if file.name != _COMMIT_MARKER:
                _replace_file(file, staging.parent / file.name)
    staging.rmtree(missing_ok=True)


def _replace_file(source: epath.Path, target: epath.Path) -> None:
    """Moves `source` to `target` atomically."""
    if not is_bucket_path(source):
        source.replace(target)
        return
    # A server-side copy. gcsfs's move retries for a minute where `moveTo` is not implemented.
    fsspec_backend.fs(source).cp_file(str(source), str(target))
    source.unlink()


def _copy_permissions(source: epath.Path, destination: epath.Path) -> None:
    """Gives `destination` the group and mode of `source`, if that is an existing local file."""
    if is_bucket_path(source) or not source.exists():
        return
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):  # Only a member of the group may assign it.
            os.chown(destination, -1, os.stat(source).st_gid)
    with contextlib.suppress(PermissionError):  # FAT and some network mounts have no modes.
        shutil.copymode(source, destination)


def _configure_gcs(path: str) -> None:
    """Disables gcsfs's listing cache, which misses the writes of other hosts and of Orbax."""
    if not re.match(r"gs://[^/]", path):
        raise RhotlError(f"{path} names no bucket; give gs://BUCKET/PATH.")
    require_extra(path, "gcs", ["gcsfs"])
    fsspec_backend.fs(path).dircache.use_listings_cache = False


def read_builtin_entries(relative_path: str) -> list[str]:
    """Reads a built-in word list.

    Args:
        relative_path: A path under `lexicons/`.

    Returns:
        The stripped lines, without blank lines and comments.
    """
    text = (importlib.resources.files("rhotl.wordlists") / relative_path).read_text("utf-8")
    return [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]


def encode_json(value: Any) -> bytes:
    """Serializes a value as JSON.

    Args:
        value: A JSON-serializable object.

    Returns:
        Indented JSON in UTF-8.
    """
    # A lone surrogate in a label becomes the JSON escape for itself.
    return json.dumps(value, ensure_ascii=False, indent=1).encode("utf-8", "backslashreplace")
