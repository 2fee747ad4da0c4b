"""Run an elementwise computation over many points, in blocks that suit the device."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental import xla_metadata

from dsmjax.numerics.tracing import recomputed

from .blocks import join, split


def block_size(cost: int = 1) -> int:
    """How many points to take at once, if each needs `cost` numbers in its widest array.

    A CPU is fastest when a block stays in cache and few points wait for a slow neighbour. A GPU
    needs enough work to hide the launch of each kernel.
    """
    if jax.default_backend() == "cpu":
        # Not a power of two: such arrays would compete for the same cache lines.
        return max(1, min(248, 2**15 // cost))
    return max(1, min(2**20, 2**24 // cost))


def map_points(function: Callable[[Any], Any], points: Any, cost: int = 1) -> Any:
    """Apply `function`, which takes and returns pytrees of 1-D arrays, to arrays that broadcast."""
    shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(points)))
    size = math.prod(shape)
    flat = jax.tree.map(lambda x: jnp.broadcast_to(x, shape).reshape(size), points)
    if size <= block_size(cost):
        results = function(flat)
    else:
        # A gradient solves each block again, which is quicker than storing it, and bounds memory.
        results = join(jax.lax.map(recomputed(function), split(flat, block_size(cost))), size)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)


def as_one_kernel(function: Callable[..., Any], cost: int) -> Any:
    """On a CPU, compile small elementwise loops into one function, which XLA then calls once.

    Dispatching each of them costs a fifth of a block's time. The result is not differentiable.
    """
    call = getattr(xla_metadata, "xla_metadata_call", None)  # JAX 0.10 lacks it.
    if call is None or cost > 1 or jax.default_backend() != "cpu":
        return function
    return call(function, xla_cpu_small_call="true", inlineable="false")


def fill_blocks(function: Callable[[Array], Any], used: Array, block: int, size: int) -> Any:
    """Arrays of length `size`, whose first `used` entries come from `function(first index)`.

    `used` may be traced, so one compiled program serves every length and works only on that.
    """
    traced = jax.jit(function)  # So that finding its shapes does not trace it a second time.
    shapes = traced.eval_shape(jnp.zeros((), int))
    empty = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)

    def fill(index: Array, results: Any) -> Any:
        first = index * block
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(put, results, traced(first))

    return jax.lax.fori_loop(jnp.zeros((), int), -(-used // block), fill, empty)
