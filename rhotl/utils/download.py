"""Public data files: read from `RHOTL_DATA`, or downloaded once from a pinned URL."""

import csv
import importlib.resources
import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rhotl.errors import RhotlError

_TIMEOUT_SECONDS = 10
_RETRY_COUNT = 3  # Pooch waits 1, 2 and 3 seconds before them.


class DownloadSource(NamedTuple):
    """The expected checksum and the pinned URL of a file."""

    sha256: str
    url: str


def load_download_sources() -> dict[str, DownloadSource]:
    """Returns the source of each public data file, by relative path."""
    table = importlib.resources.files("rhotl.utils") / "sources.tsv"
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return {row["file"]: DownloadSource(row["sha256"], row["url"]) for row in rows}


def fetch_file(name: str) -> pathlib.Path:
    """Downloads one file if it is missing, and verifies its checksum.

    Args:
        name: A path relative to the data directory.

    Returns:
        The local path.
    """
    return fetch_files([name])[0]


def fetch_files(
    names: Sequence[str], sources: Mapping[str, DownloadSource] | None = None
) -> list[pathlib.Path]:
    """Downloads the missing files, and verifies the checksum of each file.

    Downloads use `$RHOTL_MIRROR/name` if that variable is set, and otherwise the pinned URL.

    Args:
        names: Paths relative to the data directory.
        sources: The source of each name. The default is `load_download_sources()`.

    Returns:
        The local path of each file.

    Raises:
        RhotlError: A download fails, or a checksum does not match.
    """
    import pooch
    import requests

    sources = sources or load_download_sources()
    data_directory = os.environ.get("RHOTL_DATA")
    directory = (
        pathlib.Path(data_directory).expanduser() if data_directory else pooch.os_cache("rhotl")
    )
    mirror = os.environ.get("RHOTL_MIRROR", "").rstrip("/")
    registry = pooch.Pooch(
        directory,
        base_url="",
        registry={name: sources[name].sha256 for name in names},
        urls={name: f"{mirror}/{name}" if mirror else sources[name].url for name in names},
        retry_if_failed=_RETRY_COUNT,
    )
    for name in names:
        path, source = directory / name, sources[name]
        if path.exists():
            if pooch.file_hash(str(path)) != source.sha256:
                raise RhotlError(
                    f"{path} is not the published file (its SHA-256 should be {source.sha256}); "
                    f"delete it, or replace it with {source.url}"
                )
            continue
        try:
            registry.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
        except (requests.RequestException, OSError, ValueError) as error:
            reason = "wrong checksum" if type(error) is ValueError else type(error).__name__
            missing = [name for name in names if not (directory / name).exists()]
            instructions = "".join(
                f"  {sources[name].url}\n    -> {directory / name}\n" for name in missing
            )
            raise RhotlError(
                f"Could not download {name}{' from RHOTL_MIRROR' if mirror else ''} ({reason}). "
                f"Save these files manually:\n{instructions}"
                "Or set RHOTL_DATA to a directory that has them, RHOTL_MIRROR to the URL of one, "
                "or HTTPS_PROXY to a proxy; or try --dataset=sample, which needs no download."
            ) from error
    return [directory / name for name in names]
