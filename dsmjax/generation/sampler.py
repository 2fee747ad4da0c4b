"""The forward process dx = −x·dt + √2·dB, and its reversal by a score."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.blocks import even_size, join, split
from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import check, one_number, whole_number
from dsmjax.model.schedule import add_noise, signal_and_noise
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.numerics.tracing import is_traced

Score = Callable[[Array, Array], Array]

_AT_ONCE = 1024


def diffuse(x: ArrayLike, *, t: ArrayLike, key: Key) -> Array:
    """x_t = a·x + √h·z, for an array `x` of any shape."""
    return _diffuse(check(x=x)["x"], one_number("t", t), as_stream(key))


@jax.jit
def _diffuse(x: Array, t: Array, stream: Stream) -> Array:
    return add_noise(x, t, stream.child(-1).normal(x.size).reshape(x.shape))


def time_grid(count: int = 200, *, start: float = 5.0, end: float = 1e-3) -> np.ndarray:
    """`count` times from `start` down to `end`, even in the log of the signal-to-noise ratio."""
    count, start, end = whole_number("count", count, 2), float(start), float(end)
    if not 0 < end < start <= 100:
        raise ValueError(f"times need 0 < end < start ≤ 100, got end={end:g} and start={start:g}")
    return np.log1p(np.geomspace(np.expm1(2 * start), np.expm1(2 * end), count)) / 2


def generate(
    score: Score, count: int, *, key: Key, times: ArrayLike | None = None, d: int | None = None
) -> Array:
    """Run the reverse process from N(0, I), and return `count` samples, one per row.

    The last step removes the remaining noise, by the score at the last time.

    Args:
        score: `score(t, x)`, for one time and rows x. It must be a JAX function.
        times: decreasing. By default those of a `NetworkScore`, or else `time_grid()`.
        d: the dimension, if the score has no attribute `d`.
    """
    if not callable(score) or hasattr(score, "t"):
        raise ValueError("score must be a function of (t, x); put networks in a NetworkScore")
    if (d := getattr(score, "d", None) if d is None else d) is None:
        raise ValueError("d is needed, because this score does not know its dimension")
    count, d = whole_number("count", count), whole_number("d", d)
    grid = check(t=getattr(score, "times", time_grid()) if times is None else times)["t"]
    if grid.ndim != 1 or len(grid) < 2 or not (is_traced(grid) or (np.diff(grid) < 0).all()):
        raise ValueError("times must be a strictly decreasing list of two or more")
    require_memory(24.0 * count * d, f"{count:,} samples")
    return _generate(score, count, d, as_stream(key), grid)


@eqx.filter_jit
def _generate(score: Score, count: int, d: int, stream: Stream, times: Array) -> Array:
    """An exponential integrator of second order in ℓ = log(a/√h).

    The reverse equation is linear in x but for the denoised estimate (x + h·score)/a. Each step
    solves it exactly with that estimate held at the step's middle, extrapolated from the last two.
    """
    a, h = jnp.exp(-times), signal_and_noise(times)[1]
    gaps = -jnp.diff(times + jnp.log(h) / 2)
    reach = jnp.concatenate([jnp.zeros(1), gaps[1:] / gaps[:-1] / 2])
    renewed = -jnp.expm1(-2 * gaps)  # The share of the noise that a step replaces.

    def denoised(i: Any, x: Array) -> Array:
        return (x + h[i] * score(times[i], x)) / a[i]

    def run(paths: Stream) -> Array:
        def step(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], None]:
            x, previous = carry
            estimate = denoised(i, x)
            x = (
                jnp.sqrt(h[i + 1] / h[i]) * jnp.exp(-gaps[i]) * x
                + a[i + 1] * renewed[i] * (estimate + reach[i] * (estimate - previous))
                + jnp.sqrt(h[i + 1] * renewed[i]) * paths.child(i + 1).normal(d)
            )
            return (x, estimate), None

        start = paths.child(0).normal(d)
        (x, _), _ = jax.lax.scan(step, (start, start), jnp.arange(len(gaps)))
        return denoised(-1, x)

    paths = split(stream.child(-2).child(jnp.arange(count)), even_size(count, _AT_ONCE))
    return join(jax.lax.map(run, paths), count)
