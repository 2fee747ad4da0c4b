"""Run an elementwise program on arrays of any shape.

JAX compiles a program for every new shape, which takes seconds. So concrete points are laid
out in chunks of one size, and the program is told how much of each is used.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from dsmjax.numerics.elementary import value_and_sparse_jvp
from dsmjax.numerics.tracing import is_traced

from .batching import batched_as_more_points
from .elementwise import as_one_kernel, block_size, fill_blocks
from .threads import on_threads

T = TypeVar("T")


def for_any_shape(program: Callable[[Any, Any], T], shared: Any, points: Any, cost: int) -> T:
    """`jax.jit(program)(shared, points)`, where `points` holds float arrays that broadcast.

    `cost` is as for `block_size`. A GPU's blocks are too large to pad, so it compiles per shape.
    """
    leaves, structure = jax.tree.flatten(points)
    if is_traced((shared, leaves)) or jax.default_backend() != "cpu":
        return _transformable(program)(shared, points)
    if set(map(type, leaves)) == {np.float64}:
        return _on_point(program, structure, cost, shared, np.array(leaves))
    shape = np.broadcast_shapes(*(leaf.shape for leaf in leaves))
    size, block = math.prod(shape), block_size(cost)
    width = block * (32 if cost == 1 else 2)  # Work enough to hide the overhead of a call.
    columns = aligned((len(leaves), max(-(-size // width), 1) * width))
    for column, leaf in zip(columns, leaves, strict=True):
        column[:size].reshape(shape)[...] = leaf
    columns[:, size : -(-size // block) * block] = columns[:, :1]

    def run(start: int) -> Any:
        chunk = np.ascontiguousarray(columns[:, start : start + width])
        return _on_chunk(program, structure, cost, shared, chunk, min(size - start, width))

    if size <= width:
        return _trimmed(run(0), shape)
    return _gathered(run, range(0, size, width), shape)


@functools.cache
def _transformable(program: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    jitted = jax.jit(program)
    call = jax.custom_jvp(batched_as_more_points(jitted))
    rule = functools.partial(value_and_sparse_jvp, lambda arguments: jitted(*arguments))
    call.defjvp(rule, symbolic_zeros=True)
    return jax.jit(call)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_point(
    program: Callable[[Any, Any], T], structure: Any, cost: int, shared: Any, numbers: Array
) -> T:
    """One array is quicker to pass than several."""
    return as_one_kernel(program, cost)(shared, structure.unflatten(numbers))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_chunk(
    program: Callable[[Any, Any], T],
    structure: Any,
    cost: int,
    shared: Any,
    columns: Array,
    used: Array,
) -> T:
    block = block_size(cost)

    def from_point(first: Array) -> T:
        numbers = jax.lax.dynamic_slice_in_dim(columns, first, block, axis=1)
        return program(shared, structure.unflatten(numbers))

    return fill_blocks(as_one_kernel(from_point, cost), used, block, columns.shape[1])


@functools.partial(jax.jit, static_argnums=1)
def _trimmed(results: T, shape: tuple[int, ...]) -> T:
    return jax.tree.map(lambda x: x[: math.prod(shape)].reshape(shape + x.shape[1:]), results)


def _gathered(run: Callable[[int], T], starts: range, shape: tuple[int, ...]) -> T:
    parts = on_threads(lambda start: jax.device_get(run(start)), starts)
    size, whole = math.prod(shape), None
    for start, part in zip(starts, parts, strict=True):
        whole = whole or jax.tree.map(lambda x: aligned((size, *x.shape[1:]), x.dtype), part)
        for result, values in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            result[start : start + starts.step] = values[: size - start]
    return jax.device_put(jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), whole))


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty array that JAX reads in place on a CPU, instead of copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
