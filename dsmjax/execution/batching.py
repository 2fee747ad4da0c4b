"""`vmap` of a function that already takes many points: a batch is only more of them.

JAX's own rule would run every copy in lockstep, each with its own memory, and so lose the blocks
that make the function fast.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

Function = Callable[[Any, Any], Any]


def batched_as_more_points(function: Function, in_turn: bool = False) -> Function:
    """For `function(shared, points)`, whose results lead with the shape the points broadcast to.

    A batch of `shared` cannot be more points. It runs `in_turn`, or else in lockstep. JAX cannot
    differentiate the result in reverse, so it needs a `custom_jvp` around it.
    """
    batchable = custom_vmap(function)

    @batchable.def_vmap
    def _(size: int, batched: Any, shared: Any, points: Any) -> tuple[Any, Any]:
        def member(i: Array) -> Any:
            own = jax.tree.map(lambda x, has: x[i] if has else x, [shared, points], batched)
            return (batchable if in_turn else function)(*own)

        if not any(jax.tree.leaves(batched[0])):
            results = _as_one_list(batchable, size, shared, points, batched[1])
        elif in_turn:
            results = jax.lax.map(member, jnp.arange(size))
        else:
            results = jax.vmap(member)(jnp.arange(size))
        return results, jax.tree.map(lambda _: True, results)

    return lambda shared, points: batchable(shared, points)


def _as_one_list(function: Function, size: int, shared: Any, points: Any, batched: Any) -> Any:
    points = jax.tree.map(lambda x, has: x if has else jnp.expand_dims(x, 0), points, batched)
    shape = size, *jnp.broadcast_shapes(*(x.shape[1:] for x in jax.tree.leaves(points)))

    def listed(x: Array) -> Array:
        padded = jnp.expand_dims(x, range(1, 1 + len(shape) - x.ndim))
        return jnp.broadcast_to(padded, shape).ravel()

    results = function(shared, jax.tree.map(listed, points))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)
