"""One step of the reverse process.

x/a is the data plus noise of standard deviation σ = √h/a. Steps are measured in log σ.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.streams import Stream

Time = Float[Array, ""]
Rows = Float[Array, "n d"]
Score = Callable[[Time, Rows], Rows]


def log_sigma(t: ArrayLike) -> Array:
    return jnp.log(signal_and_noise(t)[1]) / 2 + t


def time_at(log_sigma: ArrayLike) -> Array:
    return jnp.logaddexp(0, 2 * log_sigma) / 2


def expected_signal(score: Score, t: Time, x: Rows) -> Rows:
    """E[a·x₀ | x] = x + h·score, by Tweedie's formula."""
    return x + signal_and_noise(t)[1] * score(t, x)


def reverse_step(score: Score, t: Time, to: Time, x: Rows, noise: Stream) -> Rows:
    """From time `t` back to `to`, to second order in the weak sense. `noise` has a state per row.

    With r = (σ′/σ)², the exact step is x′ = (a′/a)·(r·x + (1 − r)·a·x₀) + √((1 − r)h′)·z, for x₀
    drawn given x. A predictor puts in the mean of x₀, and a corrector adds (1 − r)/(1 + r) of the
    change in that mean over the step, as in Heun's method. This weight is below 1 on any grid,
    and cancels the second-order error in the variance of Gaussian data.
    """
    length = jnp.maximum(log_sigma(t) - log_sigma(to), 0)
    renewed, growth = -jnp.expm1(-2 * length), jnp.exp(t - to)  # 1 − r and a′/a.
    signal = growth * expected_signal(score, t, x)
    fresh = jnp.sqrt(renewed * signal_and_noise(to)[1]) * noise.normal(x.shape[1])
    predicted = growth * jnp.exp(-2 * length) * x + renewed * signal + fresh
    return predicted + jnp.tanh(length) * (expected_signal(score, to, predicted) - signal)
