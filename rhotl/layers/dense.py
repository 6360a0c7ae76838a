"""A dense layer over a lazy concatenation, and the matrix product that it uses."""

import functools
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import export
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

BFLOAT16 = "bfloat16"

# Caches projected lookup tables for inference. `apply` fills it when it is mutable.
PROJECTION_COLLECTION = "projected"
_MAX_PROJECTED_SIZE = 2**24  # Elements of one cached table.
_MAX_SUMMED_FEATURES = 8  # Up to here, summing projections is cheaper than concatenating inputs.


def matmul(inputs: Float[Array, "rows inner"], kernel: Float[Array, "inner columns"]) -> Array:
    """Multiplies two matrices, in bfloat16 if that is JAX's default matmul precision.

    Args:
        inputs: `[rows, inner]`.
        kernel: `[inner, columns]`.

    Returns:
        `[rows, columns]`, in the promoted dtype of the operands.
    """
    return make_matmul(kernel)(inputs)


def make_matmul(kernel: Float[Array, "inner columns"]) -> Callable[[Array], Array]:
    """Binds the kernel of `matmul`, so that a loop casts and transposes it only once.

    Args:
        kernel: `[inner, columns]`.

    Returns:
        A function from `[rows, inner]` to `[rows, columns]`.
    """
    # Only a TPU applies this precision to float32 operands, so they are cast explicitly.
    use_bfloat16 = jax.default_matmul_precision.value == BFLOAT16
    operand = kernel.astype(jnp.bfloat16) if use_bfloat16 else kernel
    transposed = _copy_transposed(operand)

    def multiply_inputs(inputs: Array) -> Array:
        result = _matmul(
            inputs.astype(jnp.bfloat16) if use_bfloat16 else inputs, operand, transposed
        )
        return result.astype(jnp.result_type(inputs, kernel))

    return multiply_inputs


class Repeated(struct.PyTreeNode):
    """A lazy `jnp.repeat(values, repeats, axis=-1)`, such as a ρ-hot vector."""

    values: Float[Array, "... classes"]
    repeats: int = struct.field(pytree_node=False)

    def expand(self) -> Float[Array, "... classes*repeats"]:
        """Returns the array, `[..., classes * repeats]`."""
        return jnp.repeat(self.values, self.repeats, axis=-1)


class Lookup(struct.PyTreeNode):
    """A lazy `table[ids]`."""

    table: Float[Array, "rows features"]
    ids: Int[Array, "..."]

    def expand(self) -> Float[Array, "... features"]:
        """Returns the array, `[..., features]`. Out-of-range ids are clipped."""
        return self.table.at[self.ids].get(mode="clip")


class LazySum(struct.PyTreeNode):
    """The lazy sum of its fields, so that a loop can evaluate one time step at a time."""

    lookups: list[Lookup]
    arrays: list[Float[Array, "... features"]]
    bias: Float[Array, " features"] | None

    def expand(self) -> Float[Array, "... features"]:
        """Returns the sum, `[..., features]`."""
        first, *others = *(lookup.expand() for lookup in self.lookups), *self.arrays
        total = sum(others, first)
        if self.bias is None:
            return total
        return total + jnp.broadcast_to(self.bias.astype(total.dtype), total.shape)

    def map_leading_axes(self, function: Callable[[Array], Array]) -> "LazySum":
        """Applies `function` lazily.

        Args:
            function: indexes or permutes the leading axes of an array.

        Returns:
            A lazy `function(self.expand())`.
        """
        lookups = [Lookup(lookup.table, function(lookup.ids)) for lookup in self.lookups]
        return LazySum(lookups, list(map(function, self.arrays)), self.bias)


DenseInput = Array | Repeated | Lookup
DenseInputs = DenseInput | Sequence[DenseInput]


class ConcatDense(nn.Module):
    """`nn.Dense` on the concatenation of its inputs, with the same parameters and fewer FLOPs.

    The kernel rows that multiply one `Repeated` entry are summed first. A `Lookup` with more ids
    than table rows is projected before the gather.

    Attributes:
        features: the number of output features.
        use_bias: whether to add a bias.
        dtype: the dtype of the computation; inferred from the operands by default.
    """

    features: int
    use_bias: bool = True
    dtype: DTypeLike | None = None

    def __call__(self, parts: DenseInputs) -> Float[Array, "... features"]:
        """Projects the concatenation of `parts` along the last axis.

        Args:
            parts: one input or a sequence of inputs, each `[..., input_features]`.

        Returns:
            `[..., features]`.
        """
        return self.project_lazily(parts).expand()

    @nn.compact
    def project_lazily(self, parts: DenseInputs) -> LazySum:
        """Like `__call__`, but defers the gathers and the final sum.

        Args:
            parts: one input or a sequence of inputs, each `[..., input_features]`.

        Returns:
            A lazy `[..., features]` array.
        """
        parts = parts if isinstance(parts, Sequence) else [parts]
        widths = [_get_feature_count(part) for part in parts]
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (sum(widths), self.features))
        inputs, blocks, lookups = [], [], []
        for index, part in enumerate(parts):
            block = kernel[sum(widths[:index]) : sum(widths[: index + 1])]
            if (
                isinstance(part, Lookup)
                and (table := self._project_table(part, block, index)) is not None
            ):
                lookups.append(Lookup(table, part.ids))
                continue
            if isinstance(part, Repeated):
                block, part = block.reshape(-1, part.repeats, self.features).sum(1), part.values
            inputs.append(part.expand() if isinstance(part, Lookup) else part)
            blocks.append(block)
        if len(inputs) > 1 and self.features > _MAX_SUMMED_FEATURES:
            inputs, blocks = [jnp.concatenate(inputs, -1)], [jnp.concatenate(blocks)]
        bias = None
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return LazySum(lookups, list(map(self._project_inputs, inputs, blocks)), bias)

    def _project_table(self, part: Lookup, block: Array, index: int) -> Array | None:
        """Returns `part.table @ block` if it is cached or saves FLOPs, and None otherwise."""
        name, is_mutable = f"part_{index}", self.is_mutable_collection
        should_store = is_mutable(PROJECTION_COLLECTION) and not is_mutable("params")
        if should_store and len(part.table) * self.features <= _MAX_PROJECTED_SIZE:
            self.put_variable(PROJECTION_COLLECTION, name, self._project_inputs(part.table, block))
        if self.has_variable(PROJECTION_COLLECTION, name):
            return self.get_variable(PROJECTION_COLLECTION, name)
        is_cheaper = not export.is_symbolic_dim(part.ids.size) and part.ids.size > len(part.table)
        return self._project_inputs(part.table, block) if is_cheaper else None

    def _project_inputs(self, inputs: Array, kernel: Array) -> Array:
        inputs, kernel = nn.dtypes.promote_dtype(inputs, kernel, dtype=self.dtype)
        flat = matmul(inputs.reshape(-1, inputs.shape[-1]), kernel)
        return flat.reshape(*inputs.shape[:-1], self.features)


def _get_feature_count(part: DenseInput) -> int:
    if isinstance(part, Repeated):
        return part.values.shape[-1] * part.repeats
    return (part.table if isinstance(part, Lookup) else part).shape[-1]


@jax.custom_jvp
def _matmul(inputs: Array, kernel: Array, transposed_kernel: Array) -> Array:
    return inputs @ kernel


@functools.partial(_matmul.defjvp, symbolic_zeros=True)
def _matmul_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """XLA's fast CPU kernels need row-major operands, so each gradient reads a transposed copy."""
    (inputs, kernel, transposed_kernel), (inputs_tangent, kernel_tangent, _) = primals, tangents
    terms = []
    if not isinstance(inputs_tangent, SymbolicZero):
        terms.append(jnp.einsum("ri,ci->rc", inputs_tangent, transposed_kernel))
    if not isinstance(kernel_tangent, SymbolicZero):
        terms.append(jnp.einsum("ir,ic->rc", _copy_transposed(inputs), kernel_tangent))
    return inputs @ kernel, sum(terms[1:], terms[0])


@jax.custom_jvp
def _copy_transposed(matrix: Array) -> Array:
    """Materializes the transpose on a CPU. Accelerators read either layout at full speed."""
    # Without the barrier XLA folds the transpose back into the matmul.
    barrier = jax.lax.optimization_barrier
    return jax.lax.platform_dependent(matrix.T, cpu=barrier, default=lambda values: values)


_copy_transposed.defjvps(lambda tangent, _output, _matrix: tangent.T)
