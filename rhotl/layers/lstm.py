"""A bidirectional LSTM whose state is reset at segment boundaries.

There is one cell and two schedules, selected when the program is lowered. A CPU is limited by
FLOPs, so it runs one direction at a time and skips trailing padding. An accelerator is limited by
kernel launches and host synchronization, so it runs both directions in one unrolled scan of static
length.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from rhotl.layers.dense import ConcatDense, DenseInputs, LazySum, make_matmul, matmul

_ACCELERATOR_UNROLL = 8

_Pair = tuple[Array, Array]


class _Direction(NamedTuple):
    """The time-major inputs of one direction."""

    gates: LazySum  # [time, batch, 4 * features], the projected inputs
    continues: Bool[Array, "time batch"]  # Whether the state passes to the next step.
    kernel: Float[Array, "features 4*features"]


class BiLSTM(nn.Module):
    """A bidirectional LSTM for padded or packed sequences.

    Gates are ordered input, forget, cell, output, and the forget gate has 1 added to its bias.

    Attributes:
        features: the hidden size of each direction.
        time_major: whether all arrays are `[time, batch, ...]` instead of `[batch, time, ...]`.
        dtype: the dtype of the computation; inferred from the operands by default.
    """

    features: int
    time_major: bool = False
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self,
        inputs: DenseInputs,
        mask: Bool[Array, "batch time"] | None = None,
        *,
        segment_ids: Int[Array, "batch time"] | None = None,
        length: Int[Array, ""] | int | None = None,
    ) -> Float[Array, "batch time 2*features"]:
        """Runs both directions.

        Args:
            inputs: `[batch, time, input_features]`, or a sequence of such inputs to concatenate.
            mask: `[batch, time]`, true for non-padding positions. Other outputs are zero.
            segment_ids: `[batch, time]`. The state is reset wherever the id changes.
            length: a scalar, which may be traced. Outputs are zero from this time step on, and a
                CPU skips them unless a gradient is taken.

        Returns:
            `[batch, time, 2 * features]`: the forward hidden states, then the backward ones.
        """
        mask = None if mask is None else mask.astype(bool)
        directions = []
        for name, reverse in (("forward", False), ("backward", True)):
            # The input projection is one large matmul, outside the loop.
            dense = ConcatDense(4 * self.features, dtype=self.dtype, name=f"{name}_input")
            gates = dense.project_lazily(inputs)
            abstract_gates = jax.eval_shape(gates.expand)
            shape = (self.features, 4 * self.features)
            kernel = self.param(f"{name}_kernel", nn.initializers.lecun_normal(), shape)
            continues = jnp.ones(abstract_gates.shape[:-1], bool)
            for labels in (mask, segment_ids):
                if labels is not None:
                    time_axis = 0 if self.time_major else 1
                    continues &= labels == jnp.roll(labels, 1 if reverse else -1, time_axis)
            if mask is not None:
                gates = LazySum([], [jnp.where(mask[..., None], gates.expand(), 0)], None)
            gates = gates.map_leading_axes(self._swap_time_axis)
            continues = self._swap_time_axis(continues)
            directions.append(_Direction(gates, continues, kernel.astype(abstract_gates.dtype)))
        step_count = jnp.asarray(continues.shape[0])  # len() rejects a symbolic dimension.
        length = step_count if length is None else jnp.clip(length, 0, step_count)
        states = jax.lax.platform_dependent(
            *directions, length, cpu=_run_separately, default=_run_jointly
        )
        outputs = jnp.concatenate(list(map(self._swap_time_axis, states)), axis=-1)
        return outputs if mask is None else jnp.where(mask[..., None], outputs, 0)

    def _swap_time_axis(self, array: Array) -> Array:
        return array if self.time_major else array.swapaxes(0, 1)


def _apply_cell(gates: Array, cell: Array) -> _Pair:
    """Returns the new hidden state and cell, with one tanh: σ(x) = (1 + tanh(x / 2)) / 2."""
    scale, shift = np.repeat([[[0.5, 0.5, 1, 0.5]], [[0, 0.5, 0, 0]]], cell.shape[-1], axis=-1)
    activations = jnp.tanh(gates * scale.astype(gates.dtype) + shift.astype(gates.dtype))
    input_gate, forget_gate, update, output_gate = jnp.split(activations, 4, axis=-1)
    cell = (0.5 * forget_gate + 0.5) * cell + (0.5 * input_gate + 0.5) * update
    return (0.5 * output_gate + 0.5) * jnp.tanh(cell), cell


def _apply_step(
    project_hidden: Callable[[Array], Array], state: _Pair, inputs: _Pair
) -> tuple[_Pair, Array]:
    (hidden, cell), (gates, continues) = state, inputs
    # Rematerializing the activations in the backward pass is cheaper than storing them.
    apply_cell = jax.checkpoint(_apply_cell, prevent_cse=False)
    hidden, cell = apply_cell(gates + project_hidden(hidden), cell)
    # Resetting the state before the step instead makes XLA's CPU code half as fast.
    keep_state = continues[:, None]
    return (jnp.where(keep_state, hidden, 0), jnp.where(keep_state, cell, 0)), hidden


def _run_separately(forward: _Direction, backward: _Direction, length: Array) -> _Pair:
    """The CPU schedule. Returns each direction's hidden states, `[time, batch, features]`."""
    return _loop_to_length(False, forward, length), _loop_to_length(True, backward, length)


def _run_jointly(forward: _Direction, backward: _Direction, length: Array) -> _Pair:
    """The accelerator schedule: the backward direction is time-reversed and batched."""
    step_count = forward.continues.shape[0]
    is_active = (jnp.arange(step_count) < length)[:, None]

    def stack_directions(forward_values: Array, backward_values: Array) -> Array:
        return jnp.stack([forward_values, jnp.flip(backward_values, 0)], axis=1)

    unroll = 1 if jax.export.is_symbolic_dim(step_count) else _ACCELERATOR_UNROLL
    states = jax.vmap(functools.partial(_scan_steps, False, unroll), (1, 1, 1, 0), 1)(
        stack_directions(forward.gates.expand(), backward.gates.expand()),
        stack_directions(forward.continues, backward.continues),
        stack_directions(is_active, is_active),
        jnp.stack([forward.kernel, backward.kernel]),
    )
    return states[:, 0], jnp.flip(states[:, 1], 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loop_to_length(reverse: bool, direction: _Direction, length: Array) -> Array:
    """Runs `length` steps, evaluating the lazy gates one step at a time; later states are zero."""
    gates, continues, kernel = direction
    project_hidden = make_matmul(kernel)

    def run_step(index: Array, carry: tuple[_Pair, Array]) -> tuple[_Pair, Array]:
        time = length - 1 - index if reverse else index
        slice_time = functools.partial(
            jax.lax.dynamic_index_in_dim, index=time, keepdims=False, allow_negative_indices=False
        )
        inputs = gates.map_leading_axes(slice_time).expand(), slice_time(continues)
        state, hidden = _apply_step(project_hidden, carry[0], inputs)
        return state, jax.lax.dynamic_update_index_in_dim(
            carry[1], hidden, time, 0, allow_negative_indices=False
        )

    zeros = jnp.zeros((*continues.shape, len(kernel)), kernel.dtype)
    return jax.lax.fori_loop(0, length, run_step, ((zeros[0], zeros[0]), zeros))[1]


@_loop_to_length.defjvp
def _loop_to_length_jvp(reverse: bool, primals: tuple, tangents: tuple) -> _Pair:
    """Differentiates the equivalent scan, since a traced bound has no reverse-mode rule."""
    ((lazy_gates, continues, kernel), length), tangent = primals, tangents[0]
    gates, gates_tangent = jax.jvp(LazySum.expand, (lazy_gates,), (tangent.gates,))
    is_active = (jnp.arange(gates.shape[0]) < length)[:, None]
    scan_tangents = gates_tangent, None, None, tangent.kernel
    return _scan_steps_jvp(reverse, 1, (gates, continues, is_active, kernel), scan_tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _scan_steps(
    reverse: bool,
    unroll: int,
    gates: Float[Array, "time batch 4*features"],
    continues: Bool[Array, "time batch"],
    is_active: Bool[Array, "time 1"],
    kernel: Float[Array, "features 4*features"],
) -> Float[Array, "time batch features"]:
    """Runs every step; the states of inactive steps are zero."""
    return _bind_scan(reverse, unroll, continues, is_active, kernel)(gates)


@_scan_steps.defjvp
def _scan_steps_jvp(reverse: bool, unroll: int, primals: tuple, tangents: tuple) -> _Pair:
    """Computes the kernel's tangent with one matmul over all steps, instead of one per step."""
    gates, continues, is_active, kernel = primals
    gates_tangent, _, _, kernel_tangent = tangents
    scan = _bind_scan(reverse, unroll, continues, is_active, kernel)
    hidden, apply_jacobian = jax.linearize(scan, gates)
    carried, zeros = jnp.where(continues[..., None], hidden, 0), jnp.zeros_like(hidden[:1])
    previous_hidden = jnp.concat([carried[1:], zeros] if reverse else [zeros, carried[:-1]])
    project_previous = functools.partial(matmul, previous_hidden.reshape(-1, len(kernel)))
    recurrent_tangent = jax.jvp(project_previous, (kernel,), (kernel_tangent,))[1]
    return hidden, apply_jacobian(gates_tangent + recurrent_tangent.reshape(gates.shape))


def _bind_scan(
    reverse: bool, unroll: int, continues: Array, is_active: Array, kernel: Array
) -> Callable[[Array], Array]:
    """Returns `_scan_steps` as a function of the gates alone."""
    step, continues = functools.partial(_apply_step, make_matmul(kernel)), continues & is_active

    def scan_gates(gates: Array) -> Array:
        zeros = jnp.zeros_like(gates[0, :, : len(kernel)])
        inputs = gates, continues
        states = jax.lax.scan(step, (zeros, zeros), inputs, reverse=reverse, unroll=unroll)[1]
        return jnp.where(is_active[..., None], states, 0)

    return scan_gates
