"""The training loop: dispatches, early stopping, checkpoints and resuming."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from rhotl.config import Config
from rhotl.errors import RhotlError, TrainingInterrupted
from rhotl.features.batching import BatchSampler, LabelledBatch, Targets
from rhotl.features.featurizer import EncodedTexts
from rhotl.features.packing import PackingPlan
from rhotl.models.base import Network, Variables
from rhotl.runtime.checkpoints import Checkpointer
from rhotl.runtime.context import RunContext
from rhotl.runtime.devices import (
    broadcast_from_primary_host,
    describe_devices,
    get_local_device_indices,
    is_true_on_any_host,
    make_data_mesh,
    replicate_tree,
    shard_tree,
)
from rhotl.runtime.dispatch import is_cpu_mesh, prefetch_map
from rhotl.runtime.vmap_group import VmapGroup
from rhotl.training.objective import StepHyperparameters
from rhotl.training.step import TrainState, init_train_state, make_train_steps
from rhotl.utils.console import open_progress_bar

logger = logging.getLogger(__name__)

STEPS_PER_DISPATCH = 16

# For each epoch: training_loss, validation_loss and validation_accuracy.
History = list[dict[str, float]]
_TrainSteps = Callable[..., tuple[TrainState, Array]]


def iter_dispatches(
    batches: BatchSampler, epoch: int, first_batch: int, mesh: Mesh
) -> Iterator[tuple[LabelledBatch, int]]:
    """Stacks consecutive batches of one shape, on a prefetching thread.

    A host packs only its own devices' shards.

    Args:
        batches: The sampler.
        epoch: The index of the epoch.
        first_batch: The index of the batch to start at.
        mesh: The devices.

    Returns:
        An iterator over arrays `[devices, STEPS_PER_DISPATCH, ...]` and their valid step counts.
    """
    devices = get_local_device_indices(mesh)

    def stack_batches(*arrays: np.ndarray) -> np.ndarray:
        valid = np.stack(arrays).reshape(len(devices), -1, *arrays[0].shape)
        stacked = np.zeros((len(devices), STEPS_PER_DISPATCH, *valid.shape[2:]), valid.dtype)
        stacked[:, : valid.shape[1]] = valid
        return stacked

    def iter_plan_groups() -> Iterator[list[list[PackingPlan]]]:
        plans = batches.iter_epoch(epoch, first_batch)
        for _, group in itertools.groupby(plans, lambda shards: shards[0].shape):
            while plan_group := list(itertools.islice(group, STEPS_PER_DISPATCH)):
                yield plan_group

    def load_dispatch(plans: list[list[PackingPlan]]) -> tuple[LabelledBatch, int]:
        packed = [batches.pack_labelled_batch(plan[device]) for device in devices for plan in plans]
        return shard_tree(jax.tree.map(stack_batches, *packed), mesh), len(plans)

    return prefetch_map(load_dispatch, iter_plan_groups())


def split_into_single_steps(train_step: _TrainSteps) -> _TrainSteps:
    """Trains on a dispatch with one asynchronous call per batch.

    An accelerator then runs neither a dynamic loop nor padding steps.

    Args:
        train_step: The result of `make_train_steps` with `steps_per_call=1`.

    Returns:
        A function of `(state, batches, step_count, hyperparameters)` with the same results.
    """

    def train_steps(
        state: TrainState,
        batches: LabelledBatch,
        step_count: int,
        hyperparameters: StepHyperparameters,
    ) -> tuple[TrainState, Array]:
        one, hyperparameters = jax.device_put((1, hyperparameters))  # Not again in each call.
        state, loss_sum = train_step(state, batches, one, hyperparameters, 0)
        for start in range(1, step_count):
            state, loss = train_step(state, batches, one, hyperparameters, start)
            loss_sum += loss
        return state, loss_sum

    return train_steps


def make_dispatcher(
    network: Network,
    mesh: Mesh,
    optimizer: optax.GradientTransformation | None = None,
    vmap_group: VmapGroup | None = None,
) -> _TrainSteps:
    """Selects how a dispatch is run.

    Args:
        network: The Flax module.
        mesh: The devices.
        optimizer: As for `make_train_steps`.
        vmap_group: Other runs whose steps are vectorized with this run's.

    Returns:
        A function of `(state, batches, step_count, hyperparameters)`, as from `make_train_steps`.
    """
    if vmap_group:
        return functools.partial(vmap_group.call, make_train_steps(network, mesh, optimizer))
    if is_cpu_mesh(mesh):
        return make_train_steps(network, mesh, optimizer)
    return split_into_single_steps(make_train_steps(network, mesh, optimizer, steps_per_call=1))


@dataclasses.dataclass
class TrainProgress:
    """The position of a run, which is saved with the `TrainState` in a checkpoint."""

    history: History = dataclasses.field(default_factory=list)
    batch: int = 0
    loss_sum: float = 0.0
    initial_loss: float | None = None  # On validation texts, if the initial model is a candidate.

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def epochs_since_best(self) -> int:
        losses = [epoch["validation_loss"] for epoch in self.history]
        initial_loss = math.inf if self.initial_loss is None else self.initial_loss
        return self.epoch - int(np.argmin([initial_loss, *losses]))

    def is_finished(self, config: Config) -> bool:
        return self.epoch >= config.epochs or 0 < config.patience <= self.epochs_since_best

    def to_json(self) -> dict[str, Any]:
        """Returns the progress under keys that are part of the checkpoint format."""
        return {
            "history": self.history,
            "batch": self.batch,
            "loss_sum": self.loss_sum,
            "initial_loss": self.initial_loss,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "TrainProgress":
        return cls(saved["history"], saved["batch"], saved["loss_sum"], saved.get("initial_loss"))


def train_network(
    network: Network,
    variables: Variables,
    examples: tuple[EncodedTexts, Targets],
    validate_variables: Callable[[Variables], dict[str, float]],
    config: Config,
    run: RunContext,
    fingerprint: Mapping[str, Any],
    *,
    is_fine_tuning: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    on_epoch_end: Callable[[History, Variables], bool] = lambda *_: False,
    bucket_shapes: bool = False,
    vmap_group: VmapGroup | None = None,
) -> tuple[Variables, History]:
    """Trains until `config.epochs` or early stopping, with a checkpoint after each epoch.

    Args:
        network: The Flax module.
        variables: Its initial variables.
        examples: The training items and their targets.
        validate_variables: Returns validation_loss and validation_accuracy for some variables.
        config: The settings.
        run: Checkpoints, progress and stop requests.
        fingerprint: The values that a resumed checkpoint must match.
        is_fine_tuning: Whether the initial variables compete with those of each epoch.
        optimizer: Replaces clipped Adam at `config.learning_rate`.
        on_epoch_end: Called with the history and the latest variables; true stops training.
        bucket_shapes: Pad batches so that similar runs share compiled code.
        vmap_group: Other runs whose steps are vectorized with this run's.

    Returns:
        The variables of the epoch with the lowest validation loss, as NumPy arrays, and the metrics
        of each epoch.
    """
    mesh = make_data_mesh()
    logger.info(f"Training on {describe_devices(mesh)}.")
    batches = BatchSampler(
        *examples,
        config.batch_size,
        mesh.size,
        config.seed,
        bucket_shapes=bucket_shapes,
        single_row=not network.is_recurrent,
    )
    train_steps = make_dispatcher(network, mesh, optimizer, vmap_group)
    hyperparameters = StepHyperparameters.from_config(config, len(batches))
    state = replicate_tree(
        init_train_state(variables, config.seed, config.averaged_epochs > 0, optimizer), mesh
    )
    best, progress = replicate_tree(variables, mesh), TrainProgress()
    checkpointer = Checkpointer(run.checkpoint_directory, fingerprint)
    if restored := checkpointer.restore({"state": state.to_checkpoint(), "best": best}):
        state, best = TrainState.from_checkpoint(restored[0]["state"]), restored[0]["best"]
        progress = TrainProgress.from_json(restored[1])
        logger.info(f"Resuming in epoch {progress.epoch + 1}.")
    elif is_fine_tuning:
        metrics = _synchronize_metrics(validate_variables(variables), "Before fine-tuning")
        progress.initial_loss = metrics["validation_loss"]

    def save_checkpoint() -> None:
        arrays = {"state": state.to_checkpoint(), "best": best}
        checkpointer.save(int(state.step), arrays, progress.to_json())

    with open_progress_bar(len(batches), run.show_progress) as update_progress_bar:
        while not progress.is_finished(config):
            for stacked, count in iter_dispatches(batches, progress.epoch, progress.batch, mesh):
                # The next dispatch is packed while this one runs; its loss is read after that.
                progress.loss_sum = _require_finite(progress.loss_sum, progress.epoch)
                update_progress_bar(progress.batch, f"epoch {progress.epoch + 1}")
                if is_true_on_any_host(run.is_stop_requested()):
                    save_checkpoint()
                    raise TrainingInterrupted("Stopped; pass --resume to continue.")
                state, loss = train_steps(state, stacked, count, hyperparameters)
                progress.batch += count
                progress.loss_sum += loss  # type: ignore[assignment]
            training_loss = _require_finite(progress.loss_sum, progress.epoch) / len(batches)
            latest = jax.tree.map(np.array, state.eval_variables)
            metrics = {"training_loss": training_loss, **validate_variables(latest)}
            metrics = _synchronize_metrics(metrics, f"Epoch {progress.epoch + 1}")
            _require_finite(metrics["validation_loss"], progress.epoch)
            progress = TrainProgress([*progress.history, metrics], 0, 0.0, progress.initial_loss)
            if progress.epochs_since_best == 0:
                best = replicate_tree(latest, mesh)
            save_checkpoint()
            if is_true_on_any_host(on_epoch_end(progress.history, latest)):
                break
    if is_fine_tuning and progress.epochs_since_best == progress.epoch:
        logger.info("No epoch lowered the validation loss, so the initial network is kept.")
    return jax.tree.map(np.array, best), progress.history


def _synchronize_metrics(metrics: Mapping[str, float], title: str) -> dict[str, float]:
    """Logs and returns host 0's metrics: hosts may round differently, and must stop together."""
    primary_metrics = broadcast_from_primary_host(metrics)
    synchronized = {name: float(primary_metrics[name]) for name in metrics}
    summary = (f"{name.replace('_', ' ')} {value:.3f}" for name, value in synchronized.items())
    logger.info(f"{title}: {', '.join(summary)}")
    return synchronized


def _require_finite(loss: Any, epoch: int) -> float:
    if not math.isfinite(loss):
        raise RhotlError(
            f"The loss became {float(loss)} in epoch {epoch + 1}; lower --learning_rate. "
            "The checkpoint of the last whole epoch, if there was one, is kept."
        )
    return float(loss)
