"""Split rows, some of which may repeat, so that no copy of a training row is held out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced


def find_originals(rows: Float[Array | np.ndarray, "n d"]) -> Int[Array | np.ndarray, " n"]:
    """For each row, the index of the first one with the same hash, and so equal to it."""
    xp = rows.__array_namespace__()
    if is_traced(rows):
        bits = jax.lax.stop_gradient(jnp.where(rows == 0, 0.0, rows)).view(np.uint64)
        hashes = Stream(bits).paired(jnp.arange(rows.shape[1])).state.sum(1)
    else:  # Adding 0 turns −0 into 0.
        hashes = np.array([hash((row + 0.0).tobytes()) for row in np.asarray(rows)])
    order = xp.argsort(hashes, stable=True)
    return order[xp.searchsorted(hashes[order], hashes)]


def shuffled(originals: Int[Array, " n"], stream: Stream) -> Int[Array, " n"]:
    """A random order, to train from its start and to test from its end.

    Copies are neighbours in the second half, so a cut there parts at most one set of them. In the
    first half they are spread out, so that a small training set is a fair sample.
    """
    own = stream.child(jnp.arange(len(originals))).state
    shared = own[originals]
    is_late = shared >= jnp.sort(shared)[len(shared) // 2]
    return jnp.lexsort((jnp.where(is_late, shared, own), is_late))


def most_training(originals: Int[Array | np.ndarray, " n"], held_out: int) -> Any:
    """How many rows at the start of any `shuffled` order have no copy among its last `held_out`."""
    count, xp = len(originals), originals.__array_namespace__()
    ordered = xp.sort(originals)
    repeats = xp.searchsorted(ordered, ordered, side="right") - xp.searchsorted(ordered, ordered)
    largest = repeats.max()
    is_cut_clean = (repeats == largest).all() & (held_out % largest == 0)
    left = count - held_out - xp.where(is_cut_clean, 0, largest - 1)
    return xp.where((largest > 1) & (held_out > count - count // 2), 0, xp.maximum(left, 0))[()]
