"""Ũ and Ṽ, the moments over all of a Gaussian distribution, exact at finite d.

The input x_t of the features is Gaussian too. With σ_i the standard deviation of w_i·x_t, ρ_ij
the correlation of two of these, and c_k(σ) the Hermite coefficients of u ↦ ϱ(σu),

    Ũ_ij = Σ_k ρ_ij^k·c_k(σ_i)·c_k(σ_j)        Ṽ_i = √h·w_i·c_1(σ_i)/σ_i
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from dsmjax.execution.blocks import map_batches
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.elementary import shared
from dsmjax.numerics.linalg.triangles import Lower, cholesky, gram, with_diagonal
from dsmjax.numerics.tracing import recomputed

from .empirical import Moments
from .expansion import Expansion, expand, is_two_lines, two_lines
from .series import typical_cosine_power

_STRIDE, _STRIDES = 8, 16  # The series is summed in strides, for as long as it needs.


def gaussian_moments(
    W: Float[Array, "p d"],
    covariance: Float[Array, "d d"],
    h: Float[Array, ""],
    activation: Standardised,
    tolerance: float,
    dtype: DTypeLike = float,
) -> tuple[Moments, Bool[Array, ""]]:
    """The moments if x_t has this `covariance`, and whether Ũ (in `dtype`) meets `tolerance`."""
    # The shift is of the size of rounding, and lets a singular covariance be factorised.
    shift = jnp.finfo(float).eps * jnp.trace(covariance) * np.eye(len(covariance))
    whitened = W @ jnp.tril(cholesky(covariance + shift))
    widths = jnp.linalg.norm(whitened, axis=1)
    correlation = gram((whitened / widths[:, None]).astype(dtype))
    if is_two_lines(activation):
        series = expand(activation, jnp.zeros(1), widths, 1)
        nonlinear, converged = _arcsine_terms(activation, correlation, widths), jnp.array(True)
    else:
        each = map_batches(
            lambda width: expand(activation, jnp.zeros(()), width, 1 + _STRIDE * _STRIDES),
            widths,
            256,
        )
        series = Expansion(each.mean, each.higher.T, each.variance)
        strides, converged = _strides_needed(activation, covariance, h, tolerance)
        nonlinear = _series_terms(series.higher[1:], correlation, strides)
    linear = _outer(series.mean, dtype) + _outer(series.higher[0], dtype) * correlation
    diagonal = series.mean**2 + series.variance
    V = W * (jnp.sqrt(h) * series.higher[0] / widths)[:, None]
    return Moments(
        with_diagonal(linear + nonlinear, diagonal), V, rounded=diagonal.mean()
    ), converged


def _outer(vector: Float[Array, " p"], dtype: DTypeLike) -> Float[Array, "p p"]:
    vector = shared(vector.astype(dtype))
    return jnp.outer(vector, vector)


def _arcsine_terms(activation: Standardised, correlation: Lower, widths: Array) -> Lower:
    """The terms of degree 2 and up: those of |x| are even, and those of sign x odd."""
    f, dtype = two_lines(activation), correlation.dtype
    even, odd = ((2 / np.pi * weight**2).astype(dtype) for weight in (f.bend, f.jump))
    # Short of ±1, where the square root has no derivative.
    limit = 1 - float(np.finfo(dtype).eps)
    rho = jnp.clip(correlation, -limit, limit)
    cosine = jnp.sqrt(1 - rho**2)
    angle = jnp.arctan(rho / cosine)  # XLA vectorises this, and not arcsin.
    return even * _outer(widths, dtype) * (rho * angle + cosine - 1) + odd * (angle - rho)


def _series_terms(coefficients: Array, correlation: Lower, strides: Array) -> Lower:
    """The terms of degree 2 and up, by Horner's rule on the coefficients of each feature."""

    @recomputed
    def stride(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        index, by_degree = inputs

        def add(total: Array) -> Array:
            for row in by_degree[::-1]:
                total = (total + _outer(row, total.dtype)) * correlation
            return total

        return jax.lax.cond(index < strides, add, lambda total: total, total), None

    inputs = np.arange(_STRIDES), coefficients.reshape(_STRIDES, _STRIDE, -1)
    return correlation * jax.lax.scan(stride, 0 * correlation, inputs, reverse=True)[0]


def _strides_needed(
    activation: Standardised, covariance: Array, h: Array, tolerance: float
) -> tuple[Array, Array]:
    """As for U, but ρ spreads like a cosine in the effective dimension of the covariance."""
    activation, covariance, h = jax.lax.stop_gradient((activation, covariance, h))
    dimension = jnp.trace(covariance) ** 2 / (covariance**2).sum()
    orders = 1 + _STRIDE * np.arange(1, _STRIDES + 1)
    tails = activation.scale**2 - jnp.cumsum(activation.hermite**2)[orders]
    dropped = typical_cosine_power(dimension, orders[-1] + 1)[orders] * tails
    allowed = tolerance * activation.kernel.variances(1 - h, h)[1]
    rounding = 1e-14 * activation.scale**2
    # The tails are those of σ = 1, so aim well below the tolerance, for the wider features.
    return 1 + (dropped > allowed / 100 + rounding).sum(), dropped[-1] <= allowed + rounding
