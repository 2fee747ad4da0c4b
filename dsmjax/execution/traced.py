"""A kernel under `jit`, `vmap` and `grad`: in blocks, on the devices that hold its points."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from dsmjax.numerics.derivatives import value_and_sparse_jvp
from dsmjax.numerics.tracing import recomputed

from .batching import batched_as_more_points
from .blocks import dividing_size, join, split
from .shards import on_each_shard
from .tuning import traced_block_size

if TYPE_CHECKING:
    from .tasks import PointKernel, Results


@functools.cache
def program(kernel: "PointKernel") -> Callable[[Any, Any], "Results"]:
    """`kernel`, for points of any shape."""

    def in_blocks(shared: Any, points: Any) -> "Results":
        return _in_blocks(functools.partial(kernel, shared), points, traced_block_size(kernel))

    jitted = jax.jit(on_each_shard(in_blocks))
    call = jax.custom_jvp(batched_as_more_points(jitted))
    rule = functools.partial(value_and_sparse_jvp, lambda arguments: jitted(*arguments))
    call.defjvp(rule, symbolic_zeros=True)
    return jax.jit(call)


def _in_blocks(function: Callable[[Any], "Results"], points: Any, most: int) -> "Results":
    """Cut the first axis, and then the next, to at most `most` points. No input is broadcast."""
    leaves, structure = jax.tree.flatten(points)
    shape = np.broadcast_shapes(*(x.shape for x in leaves))
    if math.prod(shape) <= most:
        return function(points)
    rows = dividing_size(shape[0], max(most // math.prod(shape[1:]), 1))

    def on_rows(cut: dict[int, Any]) -> "Results":
        block = [cut.get(*item) for item in enumerate(leaves)]
        if rows > 1:  # A gradient solves each block again, which is quicker than storing it.
            return recomputed(function)(structure.unflatten(block))
        row = structure.unflatten(x[0] for x in block)
        return jax.tree.map(lambda x: x[None], _in_blocks(recomputed(function), row, most))

    varying = {index: x for index, x in enumerate(leaves) if len(x) == shape[0]}
    return join(jax.lax.map(on_rows, split(varying, rows)), shape[0])
