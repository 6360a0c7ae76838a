"""The compiled part of training: several Adam steps in one dispatch, on all devices."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from rhotl.features.batching import LabelledBatch
from rhotl.features.bucketing import INFERENCE_SHAPES
from rhotl.features.packing import make_empty_batch
from rhotl.models.base import Network, Variables
from rhotl.runtime.devices import DATA_AXIS
from rhotl.runtime.dispatch import run_steps
from rhotl.training.objective import StepHyperparameters, compute_gradients, compute_l2_penalty

# The saved name of each field of `TrainState`, in order.
_CHECKPOINT_KEYS = ("variables", "average", "optimizer", "step", "seed")
_ADAM = optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam())
_UNOPTIMIZED = {"xla_backend_optimization_level": 0}  # For code that runs once.


class TrainState(NamedTuple):
    variables: Variables
    ema_params: Any  # None if `averaged_epochs` is 0.
    opt_state: optax.OptState
    step: Array
    seed: Array

    @property
    def eval_variables(self) -> Variables:
        return {**self.variables, "params": self.ema_params or self.variables["params"]}

    def to_checkpoint(self) -> dict[str, Any]:
        """Returns the state as a tree whose keys are part of the checkpoint format."""
        return dict(zip(_CHECKPOINT_KEYS, self, strict=True))

    @classmethod
    def from_checkpoint(cls, tree: Mapping[str, Any]) -> "TrainState":
        return cls(*(tree[key] for key in _CHECKPOINT_KEYS))


def make_scheduled_optimizer(schedule: optax.Schedule) -> optax.GradientTransformation:
    """Returns the default optimizer with the learning rate `schedule(step)`."""
    return optax.chain(_ADAM, optax.scale_by_learning_rate(schedule))


@functools.partial(jax.jit, static_argnums=0, compiler_options=_UNOPTIMIZED)
def init_variables(network: Network, seed: int) -> Variables:
    """Returns the random initial variables of `network`."""
    return network.init(jax.random.key(seed), make_empty_batch(INFERENCE_SHAPES[0]))


@functools.partial(jax.jit, static_argnames=("use_ema", "optimizer"))
def init_train_state(
    variables: Variables,
    seed: int,
    use_ema: bool,
    optimizer: optax.GradientTransformation | None = None,
) -> TrainState:
    """Builds the state before the first step.

    Args:
        variables: The initial variables.
        seed: Seeds dropout.
        use_ema: Whether to keep an EMA of the parameters.
        optimizer: Replaces Adam.

    Returns:
        The state at step 0.
    """
    params = variables["params"]
    ema_params = params if use_ema else None
    opt_state = (optimizer or _ADAM).init(params)
    return TrainState(variables, ema_params, opt_state, jnp.int32(0), jnp.int32(seed))


@functools.lru_cache(maxsize=8)
def make_train_steps(
    network: Network,
    mesh: Mesh,
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps_per_call: int | None = None,
) -> Callable[..., tuple[TrainState, Array]]:
    """Builds the compiled, data-parallel training function.

    Args:
        network: The Flax module.
        mesh: The devices.
        optimizer: Replaces clipped Adam at the learning rate of `hyperparameters`.
        steps_per_call: The maximum `step_count`; by default the number of stacked batches.

    Returns:
        `steps(state, batches, step_count, hyperparameters, start=0)`, which trains on `step_count`
        of `batches` (`[devices, steps, ...]`) from index `start`, and returns the new state and the
        summed loss.
    """

    def train_step(
        state: TrainState, batch: LabelledBatch, hyperparameters: StepHyperparameters
    ) -> tuple[TrainState, Array]:
        global_index = state.step * mesh.size + jax.lax.axis_index(DATA_AXIS)
        key = jax.random.fold_in(jax.random.key(state.seed), global_index)
        loss, batch_stats, grads = compute_gradients(
            network, state.variables, batch, hyperparameters, key
        )
        if mesh.size > 1:  # On one device XLA would still copy every gradient.
            loss, grads = jax.lax.psum((loss, grads), DATA_AXIS)
        params, ema_params = state.variables["params"], state.ema_params
        if hyperparameters.l2 is not None:
            penalty, penalty_grads = jax.value_and_grad(compute_l2_penalty)(params)
            loss, grads = (
                loss + hyperparameters.l2 * penalty,
                optax.tree.add_scale(grads, hyperparameters.l2, penalty_grads),
            )
        if optimizer is None:
            updates, opt_state = _ADAM.update(grads, state.opt_state)
            params = optax.tree.add_scale(params, -hyperparameters.learning_rate, updates)
        else:
            update = optax.with_extra_args_support(optimizer).update
            updates, opt_state = update(grads, state.opt_state, params, value=loss)
            params = optax.apply_updates(params, updates)
        if ema_params is not None:
            # A debiased EMA, in which the initial parameters have no weight.
            rate = 1 / hyperparameters.ema_steps
            step_size = rate / (1 - (1 - rate) ** (state.step + 1))
            ema_params = optax.incremental_update(params, ema_params, step_size)
        variables = {**state.variables, **batch_stats, "params": params}
        return TrainState(variables, ema_params, opt_state, state.step + 1, state.seed), loss

    def train_steps(
        state: TrainState,
        batches: LabelledBatch,
        step_count: int,
        hyperparameters: StepHyperparameters,
        start: int = 0,
    ) -> tuple[TrainState, Array]:
        def run_on_device(state: TrainState, batches: LabelledBatch) -> tuple[TrainState, Array]:
            def run_step(
                offset: Array, carry: tuple[TrainState, Array]
            ) -> tuple[TrainState, Array]:
                batch = jax.tree.map(lambda array: array[0, start + offset], batches)
                state, loss = train_step(carry[0], batch, hyperparameters)
                return state, carry[1] + loss

            max_count = steps_per_call or batches.inputs.text_mask.shape[1]
            return run_steps(run_step, (state, jnp.float32(0)), step_count, max_count)

        replicated = PartitionSpec()
        return jax.shard_map(
            run_on_device,
            mesh=mesh,
            in_specs=(replicated, PartitionSpec(DATA_AXIS)),
            out_specs=replicated,
            check_vma=False,
        )(state, batches)

    return jax.jit(train_steps, donate_argnums=0)
