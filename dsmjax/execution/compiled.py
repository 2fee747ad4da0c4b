"""A kernel on concrete points, compiled once for arrays of every shape.

JAX compiles for each new shape, which takes seconds. So the points are laid out in the columns of
one array of a fixed size, and the program is told how many of them there are.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .jobs import Chunk, aligned
from .tuning import as_one_call, chunk_layout, jit_for_this_device

if TYPE_CHECKING:
    from .tasks import PointKernel, Results


class Program(NamedTuple):
    kernel: "PointKernel"
    structure: Any  # Of the points.
    block_size: int
    chunk_size: int

    @classmethod
    def of(cls, kernel: "PointKernel", structure: Any, size: int) -> "Program":
        """For a job of `size` points."""
        return cls(kernel, structure, *chunk_layout(kernel, size))

    def at_once(self, shared: Any, leaves: Sequence[Any], shape: tuple[int, ...]) -> "Results":
        """The results at points that fit in one chunk."""
        if not shape:  # One array is quicker to pass than several.
            return _on_point(self.kernel, self.structure, shared, np.array(leaves))
        return _trimmed(self._padded(shared, leaves, shape), shape)

    def on_chunks(self, shared: Any, leaves: Sequence[Any]) -> Callable[[Chunk], "Results"]:
        return functools.partial(self._on_chunk, shared, leaves)

    def _on_chunk(self, shared: Any, leaves: Sequence[Any], chunk: Chunk) -> "Results":
        return self._padded(shared, [chunk.part_of(x) for x in leaves], chunk.shape)

    def _padded(self, shared: Any, leaves: Sequence[Any], shape: tuple[int, ...]) -> "Results":
        size, columns = math.prod(shape), aligned((len(leaves), self.chunk_size))
        for column, leaf in zip(
            columns[:, :size].reshape(len(leaves), *shape), leaves, strict=True
        ):
            column[...] = leaf
        blocks = -(-size // self.block_size)
        columns[:, size : blocks * self.block_size] = columns[:, :1]
        return _on_columns(self, shared, columns, blocks)


@jit_for_this_device(static_argnums=(0, 1))
def _on_point(kernel: "PointKernel", structure: Any, shared: Any, numbers: Array) -> "Results":
    return as_one_call(kernel, kernel.cost)(shared, structure.unflatten(numbers))


@jit_for_this_device(static_argnums=0)
def _on_columns(program: Program, shared: Any, columns: Array, blocks: Array) -> "Results":
    kernel, structure, block_size, chunk_size = program

    def from_point(first: Array) -> "Results":
        numbers = jax.lax.dynamic_slice_in_dim(columns, first, block_size, axis=1)
        return kernel(shared, structure.unflatten(numbers))

    block = jax.jit(as_one_call(from_point, kernel.cost))  # Traced once, for its shapes too.

    def fill(index: Array, results: "Results") -> "Results":
        first = index * block_size
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(put, results, block(first))

    start = jnp.zeros((), int)
    shapes = block.eval_shape(start)
    empty = jax.tree.map(lambda x: jnp.zeros((chunk_size, *x.shape[1:]), x.dtype), shapes)
    return jax.lax.fori_loop(start, blocks, fill, empty)


@functools.partial(jax.jit, static_argnums=1)
def _trimmed(results: "Results", shape: tuple[int, ...]) -> "Results":
    return jax.tree.map(lambda x: x[: math.prod(shape)].reshape(shape + x.shape[1:]), results)
