"""Run an elementwise program on concrete arrays of any shape, without compiling it again.

JAX compiles a program for every new shape, which takes seconds. So the points are laid out in
chunks of one size, and the program is told how much of each is used.
"""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from .elementwise import as_one_kernel, block_size, fill_blocks
from .status import is_traced

T = TypeVar("T")


def for_any_shape(program: Callable[[Any, Any], T], shared: Any, points: Any, cost: int) -> T:
    """`jax.jit(program)(shared, points)`, where `points` holds float arrays that broadcast.

    `cost` is as for `block_size`. A GPU's blocks are too large to pad, so it compiles per shape.
    """
    leaves, structure = jax.tree.flatten(points)
    if is_traced((shared, leaves)) or jax.default_backend() != "cpu":
        return _on_arrays(program, shared, points)
    if set(map(type, leaves)) == {np.float64}:
        return _on_point(program, structure, shared, np.array(leaves))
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


@functools.partial(jax.jit, static_argnums=0)
def _on_arrays(program: Callable[[Any, Any], T], shared: Any, points: Any) -> T:
    return program(shared, points)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_point(program: Callable[[Any, Any], T], structure: Any, shared: Any, numbers: Array) -> T:
    """One array is quicker to pass than several."""
    return program(shared, structure.unflatten(numbers))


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


def on_threads(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map(work, items)` on every core or device: a compiled elementwise loop uses only one."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    devices = jax.local_devices()

    @jax.enable_x64(True)  # A new thread would not inherit a scoped setting.
    def on_device(index: int) -> T:
        # Naming the first device would compile again what a single item has compiled.
        turn = index % len(devices)
        with jax.default_device(devices[turn] if turn else None):
            return work(items[index])

    # Two threads to each: one prepares an item while the other waits for its own.
    pool = ThreadPoolExecutor(2 * (_core_count() if devices[0].platform == "cpu" else len(devices)))
    try:
        yield from pool.map(on_device, range(len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):  # Only the cores that a batch job was given.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty array that JAX reads in place on a CPU, instead of copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
