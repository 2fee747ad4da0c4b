"""Random numbers addressed by index, so that a longer draw begins with the shorter one.

The generator is SplitMix64 (Steele, Lea and Flood, 2014). `jax.random.fold_in` could address
numbers too, but each use of it costs most of a second to compile on a CPU.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .tracing import is_traced

Key = Array | int


class Stream(NamedTuple):
    """An array of generator states."""

    state: Any

    def child(self, index: ArrayLike) -> "Stream":
        """Independent streams, one per integer. The axes of `index` follow this stream's."""
        state, count = jnp.asarray(self.state), jnp.asarray(index).astype(np.uint64) + 1
        shape = state.shape + count.shape
        return Stream(_advance(jax.lax.broadcast_in_dim(state, shape, range(state.ndim)), count))

    def paired(self, index: Array) -> "Stream":
        """As `child`, with one index for each state."""
        return Stream(_advance(self.state, index.astype(np.uint64) + 1))

    def normal(self, count: int) -> Array:
        """`count` standard normal numbers per state, along a new last axis."""
        bits = self.child(jnp.arange(count)).state >> 12
        return np.sqrt(2) * jax.lax.erf_inv((bits.astype(float) + 0.5) / 2**51 - 1)

    def normal_matrix(self, rows: int, columns: int) -> Array:
        return self.child(jnp.arange(rows)).normal(columns)

    def permutation(self, count: int) -> Array:
        return jnp.argsort(self.child(jnp.arange(count)).state)


def _advance(state: Array, count: Array) -> Array:
    """The output of each state after `count` steps."""
    z = state + jnp.broadcast_to(count, state.shape) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def as_stream(key: Key) -> Stream:
    """The stream of one JAX key. An integer k stands for `jax.random.key(k)`."""
    if isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if not key.shape:
            return _absorb(jax.random.key_data(key))
    elif (array := key if is_traced(key) else np.asarray(key)).dtype.kind in "iu":  # pyright: ignore[reportAttributeAccessIssue]
        if not np.shape(array):
            return as_stream(jax.random.key(array))
        if np.shape(array) == (2,) and jnp.result_type(array) == np.uint32:
            return _absorb(array)
    raise ValueError(f"key must be one JAX key or an integer, got {key!r:.60}")


@jax.jit
def _absorb(words: Array) -> Stream:
    stream = Stream(np.uint64(0))
    for word in words:
        stream = stream.child(word)
    return stream
