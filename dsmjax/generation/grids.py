"""The times that the sampler steps through."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from dsmjax.model.checks import whole_number
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.streams import Stream

from .reverse import Score, log_sigma, reverse_step, time_at
from .scales import run_pilot, safe_start
from .scores import NetworkScore

Times = Float[Array, " times"]

_MOST_TIMES = 10**6
_USUAL_START = 5.0
_USUAL_STEP, _LONGEST_STEP = 0.08, 0.3  # In log σ.
_SPARE_TIMES = 384  # Under `jit`, the number of times cannot follow the data.


def time_grid(count: int = 200, *, start: float = _USUAL_START, end: float = 1e-3) -> np.ndarray:
    """`count` times from `start` down to `end`, even in the log of the signal-to-noise ratio."""
    count, start, end = whole_number("count", count, 2), float(start), float(end)
    if count > _MOST_TIMES:
        raise ValueError(f"count must be at most {_MOST_TIMES:,} times, got {count:,}")
    if not 0 < end < start <= 100:
        raise ValueError(f"times need 0 < end < start ≤ 100, got end={end:g} and start={start:g}")
    return np.log1p(np.geomspace(np.expm1(2 * start), np.expm1(2 * end), count)) / 2


class Grid(NamedTuple):
    """Times that may repeat, and whether each fault, named by its message, is present."""

    times: Times
    faults: dict[str, Bool[Array, ""]]


@functools.partial(jax.jit, static_argnums=1)
def grid_for_score(score: Score, d: int, given: Times | None) -> Grid:
    """The `given` times and any needed before, between or after them, or all that are needed."""
    score = jax.lax.stop_gradient(score)
    earliest = jnp.asarray(_USUAL_START) if given is None else jax.lax.stop_gradient(given[0])
    start = safe_start(score, d, earliest)
    pilot = run_pilot(score, d, start)
    stops = start[None] if given is None else jnp.append(start, given)
    stops = jnp.append(stops, jnp.minimum(pilot.safe_end(), stops[-1]))
    span = log_sigma(start) - log_sigma(stops[-1])
    step = jnp.maximum(_USUAL_STEP if given is None else _LONGEST_STEP, span / _SPARE_TIMES)
    faults = {
        "the score is NaN or far too large at the first time, so it fits no data": (
            ~pilot.is_sound[0]
        ),
        "the times, or the scales of the data, span over 50 orders of magnitude in √h/a": (
            step > _LONGEST_STEP
        ),
    }
    return Grid(_subdivide(stops, step), faults)


@jax.jit
def grid_for_networks(score: NetworkScore, given: Times) -> Grid:
    """Networks know only their own times, so none can be added."""
    # From here on even the widest data that `fit` accepts, or d equal columns, are near N(0, I).
    safe = np.log(4 * max(100, score.d)) / 2
    errors = jnp.array([_stepping_error(score.times), _stepping_error(given)])
    grid = f"time_grid(20, start={np.ceil(safe):g}, end=0.005)"
    remedy = f"; fit and use networks at times such as {grid}"
    faults = {
        "the times leave out too much of the way from noise to data" + remedy: errors.max() > 0.1,
        "the first time is too small for noise to hide the data" + remedy: (
            (given[0] < safe) & (_starting_error(score, given[0]) > 0.1)
        ),
    }
    return Grid(given, faults)


def _stepping_error(times: Times) -> Float[Array, ""]:
    """The error in the variance of N(0, 1) data, if their exact score is followed at `times`."""
    noise = Stream(np.zeros(2, np.uint64))  # Two paths with the same z.

    def step(variance: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        zero, one = reverse_step(lambda _, x: -x, *pair, jnp.array([[0.0], [1.0]]), noise)[:, 0]
        return (one - zero) ** 2 * variance + (zero / noise.normal(1)[0, 0]) ** 2, None

    variance, _ = jax.lax.scan(step, jnp.ones(()), (times[:-1], times[1:]))
    return jnp.abs(signal_and_noise(times[-1])[0] * variance - 1)


def _starting_error(score: NetworkScore, t: Array) -> Float[Array, ""]:
    """The largest relative error in a variance of Gaussian data that start from N(0, I) at `t`."""
    axes = np.sqrt(score.d) * jnp.eye(score.d)  # As long as a draw of N(0, I).
    precisions = jnp.linalg.eigvalsh(score(t, -axes) - score(t, axes)) / (2 * np.sqrt(score.d))
    return jnp.abs((1 - precisions) * (1 - signal_and_noise(t)[1] * precisions)).max()


def _subdivide(times: Times, longest: Array) -> Times:
    """Cut each step into equal ones of at most `longest`. Spare places repeat the last time."""
    levels = log_sigma(times)
    pieces = jnp.maximum(jnp.ceil(-jnp.diff(levels) / longest), 1)
    places = jnp.cumulative_sum(pieces, include_initial=True)
    every_place = jnp.arange(len(times) + _SPARE_TIMES)
    between = time_at(jnp.interp(every_place, places, levels))
    padded = jnp.where(every_place < places[-1], between, times[-1])
    return padded.at[places.astype(int)].set(times)  # The given times keep every digit.
