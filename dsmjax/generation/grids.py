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

from .reverse import Score, log_sigma, time_at
from .scales import run_pilot, safe_start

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
    """The `given` times and any that must come before or between them, or all that are needed."""
    score = jax.lax.stop_gradient(score)
    earliest = jnp.asarray(_USUAL_START) if given is None else jax.lax.stop_gradient(given[0])
    start = safe_start(score, d, earliest)
    pilot = run_pilot(score, d, start)
    stops = jnp.minimum(pilot.safe_end(), start)[None] if given is None else given
    span = log_sigma(start) - log_sigma(stops[-1])
    step = jnp.maximum(_USUAL_STEP if given is None else _LONGEST_STEP, span / _SPARE_TIMES)
    faults = {
        "the score is NaN or far too large at the first time, so it fits no data": (
            ~pilot.is_sound[0]
        ),
        "the times, or the scales of the data, span over 50 orders of magnitude in √h/a": (
            step > _LONGEST_STEP
        ),
        "the last time's noise hides most of the data; end at a smaller t, or leave times out": (
            pilot.share_kept(stops[-1]) < 0.5
        ),
    }
    return Grid(_subdivide(jnp.append(start, stops), step), faults)


@jax.jit
def grid_for_networks(known: Times, given: Times) -> Grid:
    """Networks know only their own times, so none can be added. Their data have variance near 1."""

    def skips_half(times: Times) -> Array:
        h = signal_and_noise(times)[1]
        return jnp.diff(h, prepend=1.0, append=0.0).min() < -0.5

    message = (
        "the times leave out most of the way from noise to data; "
        "fit and use networks at times such as time_grid(20, start=3, end=0.005)"
    )
    return Grid(given, {message: skips_half(known) | skips_half(given)})


def _subdivide(times: Times, longest: Array) -> Times:
    """Cut each step into equal ones of at most `longest`. Spare places repeat the last time."""
    levels = log_sigma(times)
    pieces = jnp.maximum(jnp.ceil(-jnp.diff(levels) / longest), 1)
    places = jnp.cumulative_sum(pieces, include_initial=True)
    every_place = jnp.arange(len(times) + _SPARE_TIMES)
    between = time_at(jnp.interp(every_place, places, levels))
    padded = jnp.where(every_place < places[-1], between, times[-1])
    return padded.at[places.astype(int)].set(times)  # The given times keep every digit.
