"""Large computations in equal blocks, which bound their memory and compile once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.numerics.tracing import recomputed


def even_size(total: int, most: int) -> int:
    """The size, at most `most`, of the fewest equal blocks that cover `total`."""
    return -(-total // -(-total // most))


def dividing_size(total: int, most: int) -> int:
    """A size near `most` that divides `total`, and so needs no padding, or else `even_size`."""
    return next((n for n in range(most, most // 2, -1) if total % n == 0), even_size(total, most))


def split(tree: Any, size: int) -> Any:
    """Cut the first axis into blocks of `size`, repeating the last entry to fill them."""

    def cut(x: Array) -> Array:
        filler = jnp.broadcast_to(x[-1:], (-len(x) % size, *x.shape[1:]))
        return jnp.concatenate([x, filler]).reshape(-1, size, *x.shape[1:])

    return jax.tree.map(cut, tree)


def join(tree: Any, total: int) -> Any:
    """Undo `split`."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:total], tree)


def map_blocks(function: Callable[[Any], Any], inputs: Any, most: int) -> Any:
    """`function(inputs)`, at most `most` along the first axis at a time, for a gradient too."""
    total = len(jax.tree.leaves(inputs)[0])
    if total <= most:
        return function(inputs)
    return join(jax.lax.map(recomputed(function), split(inputs, even_size(total, most))), total)


def map_batches(function: Callable[[Any], Any], inputs: Any, most: int) -> Any:
    """`map_blocks` of `jax.vmap(function)`."""
    if min(most, len(jax.tree.leaves(inputs)[0])) == 1:
        return jax.lax.map(recomputed(function), inputs)
    return map_blocks(jax.vmap(function), inputs, most)


def sum_chunks(function: Callable[[Array], Any], total: int, most: int) -> Any:
    """Add up `function(indices)` over chunks of range(total). The last may run past the end."""
    size = even_size(total, most)
    if size == total:
        return function(jnp.arange(size))

    @recomputed
    def add(sums: Any, start: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, function(start + jnp.arange(size))), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jnp.arange(size)))
    return jax.lax.scan(add, zeros, jnp.arange(0, total, size))[0]
