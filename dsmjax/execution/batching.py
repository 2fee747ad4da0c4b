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
            results = batchable(shared, _with_leading_batch(points, batched[1]))
        elif in_turn:
            results = jax.lax.map(member, jnp.arange(size))
        else:
            results = jax.vmap(member)(jnp.arange(size))
        return results, jax.tree.map(lambda _: True, results)

    return lambda shared, points: batchable(shared, points)


def _with_leading_batch(points: Any, batched: Any) -> Any:
    """Give all points one rank, with the batch along a first axis."""
    points = jax.tree.map(lambda x, has: x if has else jnp.expand_dims(x, 0), points, batched)
    rank = max(x.ndim for x in jax.tree.leaves(points))
    return jax.tree.map(lambda x: jnp.expand_dims(x, range(1, 1 + rank - x.ndim)), points)
