"""The forward process x_t = a·x + √h·z."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def signal_and_noise(t: ArrayLike) -> tuple[Array, Array]:
    """The variances a² = exp(−2t) and h = 1 − a², each to full relative accuracy."""
    exponent = -2 * jnp.asarray(t)
    return jnp.exp(exponent), -jnp.expm1(exponent)


def amplitudes(t: ArrayLike) -> tuple[Array, Array]:
    """a and √h."""
    return jnp.exp(-jnp.asarray(t)), jnp.sqrt(signal_and_noise(t)[1])


def add_noise(x: Array, t: ArrayLike, z: Array) -> Array:
    a, root_h = amplitudes(t)
    return a * x + root_h * z
