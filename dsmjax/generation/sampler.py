"""The forward process dx = −x·dt + √2·dB, and its reversal by a score."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.blocks import even_size, join, split
from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import check, one_number, whole_number
from dsmjax.model.schedule import add_noise
from dsmjax.numerics.flags import flag
from dsmjax.numerics.frozen import freeze
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.numerics.tracing import is_traced, recomputed

from .arguments import finite
from .grids import Grid, Times, grid_for_networks, grid_for_score
from .reverse import Rows, Score, expected_signal, reverse_step
from .scales import PILOT_PATHS
from .scores import NetworkScore

_AT_ONCE = 1024


def diffuse(x: ArrayLike, *, t: ArrayLike, key: Key) -> Array:
    """x_t = a·x + √h·z, for an array `x` of any shape."""
    return _diffuse(finite(x), one_number("t", t), as_stream(key))


@jax.jit
def _diffuse(x: Array, t: Array, stream: Stream) -> Array:
    return add_noise(x, t, stream.child(-1).normal(x.size).reshape(x.shape))


def generate(
    score: Score, count: int, *, key: Key, times: ArrayLike | None = None, d: int | None = None
) -> Rows:
    """Run the reverse process from N(0, I), and return `count` samples, one per row.

    The last step removes the remaining noise, by the score at the last time.

    Args:
        score: `score(t, x)`, for one time and rows x. It must be a JAX function.
        times: decreasing. By default those of a `NetworkScore`, or else they follow the scale
            of the score's data. Except for networks, others are added around and between them.
        d: the dimension, if the score has no attribute `d`.

    Times that cannot serve the data raise `ValueError`. Under a transformation they give NaN.
    """
    if not callable(score) or hasattr(score, "t"):
        raise ValueError("score must be a function of (t, x); put networks in a NetworkScore")
    if (d := getattr(score, "d", None) if d is None else d) is None:
        raise ValueError("d is needed, because this score does not know its dimension")
    count, d = whole_number("count", count), whole_number("d", d)
    require_memory(24.0 * count * d, f"{count:,} samples")
    grid = _choose_grid(score, d, times)
    for message, is_present in grid.faults.items():
        if not is_traced(is_present) and is_present:
            raise ValueError(message)
    frozen = _freeze(score, even_size(count, _AT_ONCE), d)
    samples = _generate(frozen, count, d, as_stream(key), grid)
    if not is_traced(samples) and not np.isfinite(samples).all():
        raise ValueError("the score is not finite on the way of some samples")
    return samples


def _freeze(score: Score, count: int, d: int) -> Score:
    """The score as it is now, for `count` rows."""

    def checked(t: Array, x: Rows) -> Rows:
        if jnp.shape(value := score(t, x)) != x.shape:
            raise ValueError(f"the score must have x's shape {x.shape}, got {jnp.shape(value)}")
        return value

    return freeze(checked, np.ones(()), np.zeros((count, d)))


def _choose_grid(score: Score, d: int, times: ArrayLike | None) -> Grid:
    if isinstance(score, NetworkScore):
        given = _decreasing(score.times if times is None else times)
        score.check_times(given)
        return grid_for_networks(score, given)
    given = None if times is None else _decreasing(times)
    return grid_for_score(_freeze(score, PILOT_PATHS, d), d, given)


def _decreasing(times: ArrayLike) -> Times:
    t = check(t=times)["t"]
    if t.ndim != 1 or len(t) < 2 or not (is_traced(t) or (np.diff(t) <= 0).all()):
        raise ValueError("times must be a list of two or more, strictly decreasing but for repeats")
    return t


@functools.partial(jax.jit, static_argnums=(1, 2))
def _generate(score: Score, count: int, d: int, stream: Stream, grid: Grid) -> Rows:
    times = grid.times

    def run(paths: Stream) -> Rows:
        def step(x: Rows, i: Array) -> Rows:
            return reverse_step(score, times[i], times[i + 1], x, paths.child(i + 1))

        @recomputed
        def unless_repeated(x: Rows, i: Array) -> tuple[Rows, None]:
            return jax.lax.cond(times[i] == times[i + 1], lambda x, _: x, step, x, i), None

        x, _ = jax.lax.scan(unless_repeated, paths.child(0).normal(d), jnp.arange(len(times) - 1))
        return jnp.exp(times[-1]) * expected_signal(score, times[-1], x)

    paths = split(stream.child(-2).child(jnp.arange(count)), even_size(count, _AT_ONCE))
    is_ok = (jnp.diff(times) <= 0).all() & ~jnp.array(list(grid.faults.values())).any()
    return flag(is_ok, join(jax.lax.map(run, paths), count))
