"""`grad` and `vmap` for a function whose loops run as long as each point needs.

JAX cannot reverse such a loop. But the points are independent, so one forward pass gives the
derivative at all of them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from dsmjax.execution.batching import batched_as_more_points

Pointwise = Callable[[tuple[Array, ...], Any], Array]

_DIRECTIONS_AT_ONCE = 16


def pointwise(function: Pointwise) -> Pointwise:
    """Make `function(columns, shared)` differentiable to any order, in bounded memory.

    `columns` are vectors with one entry per point, and `shared` is a pytree. Row i of the result
    depends only on `shared` and on entry i of each column. A derivative costs one forward
    tangent for each column, and for each number in `shared`, that it is taken in.
    """

    def on_any_shape(shared: Any, columns: tuple[Array, ...]) -> Array:
        arrays = jnp.broadcast_arrays(*columns)
        rows = function(tuple(x.ravel() for x in arrays), shared)
        return rows.reshape(arrays[0].shape + rows.shape[1:])

    batchable = batched_as_more_points(on_any_shape, in_turn=True)
    differentiable = jax.custom_jvp(lambda columns, shared: batchable(shared, columns))

    def jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        changes = jax.tree.leaves(tangents)
        moving = [i for i, change in enumerate(changes) if _is_perturbed(change)]
        expansion = pointwise(_with_jacobian(function, moving))(*primals)
        count = len(primals[0][0])
        per_direction = [
            changes[i][:, None]
            if i < len(primals[0])
            else jnp.broadcast_to(changes[i].reshape(1, -1), (count, changes[i].size))
            for i in moving
        ]
        change = jnp.concatenate([jnp.zeros((count, 0)), *per_direction], axis=1)
        return expansion[..., 0], jnp.einsum("i...k,ik->i...", expansion[..., 1:], change)

    differentiable.defjvp(jvp, symbolic_zeros=True)
    return differentiable


def _is_perturbed(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _with_jacobian(function: Pointwise, moving: list[int]) -> Pointwise:
    """The value and then its derivatives in the `moving` leaves, along a new last axis."""

    def expand(columns: tuple[Array, ...], shared: Any) -> Array:
        leaves, structure = jax.tree.flatten((columns, shared))
        # A column moves as a whole, so it counts as one direction.
        shapes = [() if i < len(columns) else jnp.shape(leaves[i]) for i in moving]
        stops = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes)])

        def displaced(shift: Array) -> Array:
            moved = list(leaves)
            for i, shape, part in zip(moving, shapes, jnp.split(shift, stops[1:]), strict=False):
                moved[i] = leaves[i] + part.reshape(shape).astype(leaves[i].dtype)
            return function(*structure.unflatten(moved))

        def along(direction: Array) -> tuple[Array, Array]:
            unit = (jnp.arange(stops[-1]) == direction).astype(float)
            return jax.jvp(displaced, (jnp.zeros_like(unit),), (unit,))

        directions = jnp.arange(max(stops[-1], 1))
        values, slopes = jax.lax.map(along, directions, batch_size=_DIRECTIONS_AT_ONCE)
        return jnp.moveaxis(jnp.concatenate([values[:1], slopes[: stops[-1]]]), 0, -1)

    return expand
