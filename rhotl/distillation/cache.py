"""Locates the teacher's files, and caches its fine-tuned weights and logits by digest."""

import functools
import logging
import pathlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import platformdirs
import safetensors.numpy

from rhotl.config import TeacherConfig
from rhotl.datasets.dataset import Examples
from rhotl.errors import RhotlError, TrainingInterrupted
from rhotl.runtime.context import RunContext
from rhotl.utils.console import open_progress_bar
from rhotl.utils.extras import require_extra
from rhotl.utils.filesystem import write_atomically
from rhotl.utils.hashing import hash_files, hash_value

if TYPE_CHECKING:
    from rhotl.distillation.teacher import TeacherEncoder

logger = logging.getLogger(__name__)

_WEIGHTS_PATTERN = "model*.safetensors"
_FILE_PATTERNS = ("*.json", "*.txt", "*.model", _WEIGHTS_PATTERN)  # No code, and no pickle.

_RECIPE_VERSION = 2  # Increment it when a change to fine-tuning invalidates the cache.
_TEXTS_PER_FILE = 1024  # An interruption loses no more than these.
_PROGRESS_STEPS = 1000


def resolve_encoder_directory(name: str) -> pathlib.Path:
    """Finds an encoder's files, and downloads them if `name` is no local directory.

    Args:
        name: A directory, or a model's name on the Hugging Face hub.

    Returns:
        A directory with safetensors weights.
    """
    require_extra("--teacher", "teacher", ["torch", "transformers"])
    directory = pathlib.Path(name).expanduser()
    if not directory.is_dir():
        import huggingface_hub

        try:
            directory = pathlib.Path(
                huggingface_hub.snapshot_download(name, allow_patterns=[*_FILE_PATTERNS])
            )
        except (OSError, ValueError) as error:
            raise RhotlError(
                f"The teacher {name!r} is not a directory, and could not be downloaded "
                f"({type(error).__name__}). Check the name and the network, or give a directory."
            ) from error
    if not any(directory.glob(_WEIGHTS_PATTERN)):
        raise RhotlError(
            f"The teacher {name!r} has no model.safetensors, and rhotl opens no pickled weights; "
            "choose an encoder that has one."
        )
    return directory


def _hash_encoder_files(directory: pathlib.Path) -> str:
    return hash_files(file for pattern in _FILE_PATTERNS for file in directory.glob(pattern))


class CachedTeacher:
    """A fine-tuned teacher. Nothing is loaded until a text's logits are missing from the cache.

    Args:
        config: The encoder and its fine-tuning settings.
        examples: The texts and targets to fine-tune on.
        context: The progress bar and stop requests.
    """

    def __init__(self, config: TeacherConfig, examples: Examples, context: RunContext) -> None:
        self._config, self._examples, self._context = config, examples, context
        self._source = resolve_encoder_directory(str(config.teacher))
        recipe = (
            _RECIPE_VERSION,
            _hash_encoder_files(self._source),
            config.teacher_epochs,
            config.teacher_share,
        )
        digest = hash_value((recipe, list(examples.texts)), [examples.targets.tobytes()], length=32)
        cache = platformdirs.user_cache_path("rhotl-teachers")
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.cache_directory = cache / digest

    def compute_logits(self, texts: Sequence[str]) -> np.ndarray:
        """Returns the teacher's logits for `texts`, `[texts, classes]`."""
        cached: dict[bytes, np.ndarray] = {}
        for saved in map(_load_arrays, sorted(self.cache_directory.glob("scores-*"))):
            cached.update(zip(map(bytes, saved["digests"]), saved["logits"], strict=True))
        digests = [bytes.fromhex(hash_value(text, length=32)) for text in texts]
        new = {key: text for key, text in zip(digests, texts, strict=True) if key not in cached}
        logger.info(
            f"The teacher has {len(new):,} texts to score; its cache is {self.cache_directory}"
        )
        if new:
            cached.update(self._score_texts(new))
            self.encoder.release_device()  # The student trains next, on the same GPU.
            del self.encoder
        logits = np.array([cached[key] for key in digests], np.float32)
        return logits.reshape(len(texts), self._examples.targets.shape[1])

    @functools.cached_property
    def encoder(self) -> "TeacherEncoder":
        from rhotl.distillation.teacher import TeacherEncoder

        config, weights = self._config, self.cache_directory / "weights.safetensors"
        encoder = TeacherEncoder(
            self._source, self._examples.targets.shape[1], config.teacher_share
        )
        if weights.exists():
            encoder.load_weights(_load_arrays(weights))
            return encoder
        with open_progress_bar(_PROGRESS_STEPS, self._context.show_progress) as update:
            on_progress = functools.partial(self._report_progress, update, "tuning the teacher")
            encoder.fit(self._examples, config.teacher_epochs, on_progress)
        _save_arrays(weights, encoder.get_trainable_weights())
        return encoder

    def _score_texts(self, texts: Mapping[bytes, str]) -> dict[bytes, np.ndarray]:
        encoder = self.encoder
        scored: dict[bytes, np.ndarray] = {}
        digests = sorted(texts, key=lambda key: len(texts[key]))
        with open_progress_bar(_PROGRESS_STEPS, self._context.show_progress) as update:
            for start in range(0, len(digests), _TEXTS_PER_FILE):
                self._report_progress(update, "scoring", start / len(digests))
                chunk = digests[start : start + _TEXTS_PER_FILE]
                logits = encoder.compute_logits([texts[key] for key in chunk])
                arrays = {"digests": np.array(list(map(list, chunk)), np.uint8), "logits": logits}
                _save_arrays(
                    self.cache_directory / f"scores-{uuid.uuid4().hex}.safetensors", arrays
                )
                scored.update(zip(chunk, logits, strict=True))
        return scored

    def _report_progress(
        self, update: Callable[[int, str], None], description: str, fraction: float
    ) -> None:
        if self._context.is_stop_requested():
            raise TrainingInterrupted("Stopped; the same command resumes from the teacher's cache.")
        update(int(fraction * _PROGRESS_STEPS), description)


def _save_arrays(path: pathlib.Path, arrays: dict[str, np.ndarray]) -> None:
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(arrays))


def _load_arrays(path: pathlib.Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise RhotlError(f"{path} is damaged; delete it and run again.") from error
