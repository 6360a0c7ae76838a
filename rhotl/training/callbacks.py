"""Callbacks that run after each epoch, among them a TensorBoard writer."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from etils import epath

from rhotl.classifier.neural import NeuralClassifier
from rhotl.errors import RhotlError
from rhotl.runtime.devices import is_primary_host
from rhotl.utils.extras import require_extra
from rhotl.utils.filesystem import is_bucket_path, to_path


class EpochResult(NamedTuple):
    """The argument of a callback.

    Attributes:
        epoch: The number of completed epochs.
        metrics: training_loss, validation_loss and validation_accuracy.
        classifier: The network after this epoch, without the n-gram term and calibration.
    """

    epoch: int
    metrics: Mapping[str, float]
    classifier: NeuralClassifier


# Returns True to stop training.
Callback = Callable[[EpochResult], bool | None]


@contextlib.contextmanager
def open_tensorboard_callback(directory: epath.PathLike) -> Iterator[Callback]:
    """Opens a TensorBoard event file on host 0.

    Args:
        directory: A local log directory.

    Yields:
        A callback that writes each metric as a scalar, with the epoch as its step.
    """
    if is_bucket_path(directory):
        raise RhotlError(f"tensorboard is {directory}; it must be a local directory.")
    require_extra("--tensorboard", "tensorboard", ["tensorboardX"])
    from tensorboardX import SummaryWriter

    with SummaryWriter(os.fspath(to_path(directory)), write_to_disk=is_primary_host()) as writer:

        def write_metrics(result: EpochResult) -> None:
            for name, value in result.metrics.items():
                writer.add_scalar(name, value, result.epoch)
            writer.flush()

        yield write_metrics
