"""The times between which a score's data take shape, learnt from the score alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from dsmjax.model.schedule import amplitudes
from dsmjax.numerics.streams import Stream

from .reverse import Rows, Score, Time, expected_signal, log_sigma, reverse_step, time_at

PILOT_PATHS = 32
_NEGLIGIBLE = 0.01  # For a vector that is of order 1 in each direction where it matters.
_LATER = np.arange(340.0)  # Beyond these, a² underflows.
_STEPS, _STEP = 500, 0.7  # Of the pilot run, in log σ. Together they reach σ = 1e-150.
_USUAL_END = 1e-3  # Right for data of variance 1.


def _pilot_noise(index: int | Array) -> Stream:
    """The same for every key and count, so that they do not change the times."""
    return Stream(np.uint64(0)).child(index).child(jnp.arange(PILOT_PATHS))


def _length(vectors: Rows) -> Float[Array, ""]:
    return jnp.sqrt((vectors**2).sum(1).mean())


def safe_start(score: Score, d: int, earliest: Time) -> Time:
    """The time from which on the score is that of N(0, I), or `earliest` if it never is."""
    x = 4 * _pilot_noise(-1).normal(d)  # Far enough out to feel a rare and distant mode.
    times = earliest + _LATER
    misfit = jax.lax.map(lambda t: _length(x + score(t, x)), times)
    last_unfit = times.max(where=misfit >= _NEGLIGIBLE, initial=0)
    return times[jnp.argmax((misfit < _NEGLIGIBLE) & (times > last_unfit))]


class Pilot(NamedTuple):
    """What a few paths show on their way to ever smaller times.

    Attributes:
        is_sound: until rounding hides the noise, or the score stops being that of any data.
        variance: of the denoised paths. It grows to that of the data.
        change: in the denoiser's Jacobian since the step before. That happens where σ passes
            a scale of the data.
    """

    times: Float[Array, " steps"]
    is_sound: Bool[Array, " steps"]
    variance: Float[Array, " steps"]
    change: Float[Array, " steps"]

    @property
    def last(self) -> Array:
        return jnp.maximum(self.is_sound.sum() - 1, 0)

    @property
    def is_one_point(self) -> Array:
        return self.variance[self.last] < 0.01 * jnp.expm1(2 * self.times[self.last])

    def safe_end(self) -> Time:
        """A time at which the noise is small beside the data, and beside their finest detail."""
        is_still = self.is_sound & (self.change < _NEGLIGIBLE)
        settles = ~is_still[:-3] & is_still[1:-2] & is_still[2:-1] & is_still[3:]
        settled = self.times[1:-2].min(where=settles, initial=jnp.inf)
        in_proportion = time_at(log_sigma(_USUAL_END) + jnp.log(self.variance[self.last]) / 2)
        end = jnp.maximum(jnp.minimum(settled, in_proportion), self.times[self.last])
        return jnp.where(self.is_one_point, _USUAL_END, end)


def run_pilot(score: Score, d: int, start: Time) -> Pilot:
    times = time_at(log_sigma(start) - _STEP * jnp.arange(_STEPS + 1))
    direction = _pilot_noise(-2).normal(d)

    def step(state: tuple[Array, Rows, Rows, Pilot]) -> tuple[Array, Rows, Rows, Pilot]:
        i, x, previous, pilot = state
        t, (a, root_h) = times[i], amplitudes(times[i])
        signal = expected_signal(score, t, x)
        slope = (expected_signal(score, t, x + root_h * direction) - signal) / root_h
        # The noise that a true score finds in x has a mean square of at most h.
        is_sound = (_length(x - signal) < 3 * root_h * d**0.5) & (root_h > 1e-14 * _length(x))
        variance = ((signal - signal[:1]) / a).var(0).mean()
        seen = Pilot(t, is_sound, variance, _length(slope - previous))
        pilot = jax.tree.map(lambda column, value: column.at[i].set(value), pilot, seen)
        return i + 1, reverse_step(score, t, times[i + 1], x, _pilot_noise(i)), slope, pilot

    def goes_on(state: tuple[Array, Rows, Rows, Pilot]) -> Array:
        i, *_, pilot = state
        return (i == 0) | ((i < _STEPS) & pilot.is_sound[i - 1])

    blank = Pilot(times[:-1], jnp.zeros(_STEPS, bool), jnp.zeros(_STEPS), jnp.zeros(_STEPS))
    x = _pilot_noise(-1).normal(d)
    return jax.lax.while_loop(goes_on, step, (jnp.array(0), x, jnp.zeros_like(x), blank))[-1]
