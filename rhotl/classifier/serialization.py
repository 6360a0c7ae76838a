"""A saved model: JSON and safetensors files, under a manifest with their checksums."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from etils import epath

from rhotl.config import Config
from rhotl.errors import RhotlError
from rhotl.tabular.labels import Label
from rhotl.utils.filesystem import encode_json, get_committed_path, to_path, write_files_atomically
from rhotl.utils.hashing import hash_bytes

FORMAT_VERSION = 1
MANIFEST_FILE = "model.json"
METRICS_FILE = "metrics.json"  # Left beside a model by `train`, and on its own by `evaluate`.
NETWORK_DOCUMENT = "network"  # Present only for a custom network.
_WEIGHTS_FILE = "weights.safetensors"


class SerializedModel(NamedTuple):
    config: Config
    labels: tuple[Label, ...]
    ordered: bool
    documents: Mapping[str, Any]  # Each is saved as NAME.json.
    arrays: Mapping[str, np.ndarray]


def save_model(path: epath.PathLike, contents: SerializedModel, overwrite: bool) -> None:
    """Writes `contents` to the directory `path` atomically."""
    with write_files_atomically(path, overwrite) as directory:
        write_model_files(directory, contents)


def write_model_files(directory: epath.Path, contents: SerializedModel) -> None:
    """Writes the model files, not atomically; `directory` is from `write_files_atomically`."""
    files = {f"{name}.json": encode_json(value) for name, value in contents.documents.items()}
    # safetensors writes an array's memory regardless of its strides.
    arrays = {name: np.array(array, order="C") for name, array in contents.arrays.items()}
    files[_WEIGHTS_FILE] = safetensors.numpy.save(arrays)
    manifest = {
        "format_version": FORMAT_VERSION,
        "labels": contents.labels,
        "label_count": len(contents.labels),  # A baseline's weights do not determine it.
        "ordered": contents.ordered,
        "config": dataclasses.asdict(contents.config),
        "sha256": {name: hash_bytes(data) for name, data in files.items()},
    }
    for name, data in {**files, MANIFEST_FILE: encode_json(manifest)}.items():
        (directory / name).write_bytes(data)


def read_model_files(path: epath.PathLike) -> SerializedModel:
    """Reads the directory `path`, and raises `RhotlError` unless every checksum matches."""
    if not get_committed_path(path, MANIFEST_FILE).exists():
        problem = f"has no {MANIFEST_FILE}" if to_path(path).is_dir() else "is not a directory"
        raise RhotlError(f"No model at {path}: it {problem}. Give the --output of `rhotl train`.")
    try:
        manifest = json.loads(get_committed_path(path, MANIFEST_FILE).read_bytes())
        if (version := manifest["format_version"]) > FORMAT_VERSION:
            raise RhotlError(
                f"{path} has format version {version}, and this rhotl reads up to "
                f"{FORMAT_VERSION}; upgrade rhotl."
            )
        files = {
            name: _read_verified_file(path, name, digest)
            for name, digest in manifest["sha256"].items()
        }
        arrays = safetensors.numpy.load(files.pop(_WEIGHTS_FILE))
        documents = {name.removesuffix(".json"): json.loads(data) for name, data in files.items()}
        return SerializedModel(*_parse_manifest(manifest), documents, arrays)
    except RhotlError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"{MANIFEST_FILE} cannot be read ({describe_error(error)})"
        raise make_damage_error(path, problem) from error


def _parse_manifest(manifest: Mapping[str, Any]) -> tuple[Config, tuple[Label, ...], bool]:
    """Validates the fields that no checksum covers, and raises `ValueError` for a bad one."""
    settings = {**manifest["config"]}
    if "label_count" not in manifest:
        # Version 0.1.0 wrote this manifest, and accepted any truthy or falsy value as a boolean.
        boolean_names = {f.name for f in dataclasses.fields(Config) if isinstance(f.default, bool)}
        settings |= {name: bool(settings[name]) for name in boolean_names & settings.keys()}
    try:
        config = Config(**settings)
    except RhotlError as error:
        raise ValueError(str(error).rstrip(".")) from error
    labels, ordered = manifest["labels"], manifest["ordered"]
    if config.language is None or config.unit is None:
        raise ValueError(f"language is {config.language} and unit is {config.unit}; set both")
    if not isinstance(ordered, bool):
        raise ValueError(f"ordered is {ordered!r}; it must be true or false")
    if not (isinstance(labels, list) and all(isinstance(label, Label) for label in labels)):
        raise ValueError(f"labels is {labels!r}; it must be a list of strings or numbers")
    if len(set(labels)) < max(len(labels), 2):
        raise ValueError(f"labels is {labels!r}; it must hold two or more, all distinct")
    if (label_count := manifest.get("label_count", len(labels))) != len(labels):
        raise ValueError(f"there are {len(labels)} labels, but label_count is {label_count!r}")
    return config, tuple(labels), ordered


def describe_error(error: Exception) -> str:
    """Returns the message of `error`; a `KeyError`'s names the missing key."""
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _read_verified_file(path: epath.PathLike, name: str, digest: str) -> bytes:
    file = get_committed_path(path, epath.Path(name).name)
    if not file.exists():
        raise make_damage_error(path, f"{name} is missing")
    data = file.read_bytes()
    if name.endswith(".json"):  # Git's autocrlf converts line ends; JSON strings escape theirs.
        data = data.replace(b"\r\n", b"\n")
    if hash_bytes(data) != digest:
        raise make_damage_error(path, f"{name} has changed since it was saved")
    return data


def make_damage_error(path: epath.PathLike, problem: str) -> RhotlError:
    """Returns the error for the model directory `path`, whose defect `problem` describes."""
    return RhotlError(f"The model at {path} is damaged: {problem}. Copy or train it again.")
