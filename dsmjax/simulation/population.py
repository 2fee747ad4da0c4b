"""Ũ and Ṽ, the moments over all of a Gaussian distribution, exact at finite d.

The input x_t of the features is Gaussian too. With σ_i the standard deviation of w_i·x_t, ρ_ij
the correlation of two of these, and c_k(σ) the Hermite coefficients of u ↦ ϱ(σu),

    Ũ_ij = Σ_k ρ_ij^k·c_k(σ_i)·c_k(σ_j)        Ṽ_i = √h·w_i·c_1(σ_i)/σ_i
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.nonlinearity import Nonlinearity
from ..numerics.blocks import map_batches, split, symmetric, tile_size
from .expansion import Expansion, expand, is_two_lines, two_lines
from .moments import Moments, gram
from .series import typical_cosine_power

_STRIDE, _STRIDES = 8, 16  # The series is summed in strides, for as long as it needs.


def gaussian_moments(
    W: Array,
    covariance: Array,
    h: Array,
    activation: Nonlinearity,
    tolerance: float,
    dtype: Any = np.float64,
) -> tuple[Moments, Array]:
    """The moments if x_t has this `covariance`, and whether Ũ (in `dtype`) meets `tolerance`."""
    p, projected = len(W), W @ covariance
    widths = jnp.sqrt((projected * W).sum(1))
    if is_two_lines(activation):
        series = expand(activation, jnp.zeros(1), widths, 1)
        nonlinear, per_row, converged = _arcsine_terms(activation, dtype), widths, jnp.array(True)
    else:
        each = map_batches(
            lambda width: expand(activation, jnp.zeros(()), width, 1 + _STRIDE * _STRIDES),
            widths,
            256,
        )
        series = Expansion(each.mean, each.higher.T, each.variance)
        strides, converged = _strides_needed(activation, covariance, h, tolerance)
        nonlinear, per_row = _series_terms(strides), each.higher[:, 1:]

    def tile(left: Any, right: Any) -> Array:
        correlation = gram(left[0], right[1])
        mean, slope = (jnp.outer(left[k], right[k]) for k in (2, 3))
        return mean + slope * correlation + nonlinear(correlation, left[4], right[4])

    rows = projected / widths[:, None], W / widths[:, None], series.mean, series.higher[0], per_row
    blocks = split([row.astype(dtype) for row in rows], tile_size(p))
    U = symmetric(tile, blocks, (series.mean**2 + series.variance).astype(dtype))
    return Moments(U, W * (jnp.sqrt(h) * series.higher[0] / widths)[:, None]), converged


def _arcsine_terms(activation: Nonlinearity, dtype: Any) -> Callable[..., Array]:
    """The terms of degree 2 and up: those of |x| are even, and those of sign x odd."""
    f = two_lines(activation)
    even, odd = ((2 / np.pi * weight**2).astype(dtype) for weight in (f.bend, f.jump))

    def terms(correlation: Array, left: Array, right: Array) -> Array:
        # Short of ±1, where the two square roots have no derivative.
        limit = 1 - float(np.finfo(dtype).eps)
        rho = jnp.clip(correlation, -limit, limit)
        angle = jnp.arcsin(rho)
        of_abs = rho * angle - rho**2 / (1 + jnp.sqrt(1 - rho**2))
        return even * jnp.outer(left, right) * of_abs + odd * (angle - rho)

    return terms


def _series_terms(strides: Array) -> Callable[..., Array]:
    """The terms of degree 2 and up, by Horner's rule on the coefficients of each row."""

    def terms(correlation: Array, left: Array, right: Array) -> Array:
        def stride(total: Array, inputs: Any) -> tuple[Array, None]:
            index, of_left, of_right = inputs

            def add(total: Array) -> Array:
                for k in reversed(range(_STRIDE)):
                    total = (total + jnp.outer(of_left[k], of_right[k])) * correlation
                return total

            return jax.lax.cond(index < strides, add, lambda total: total, total), None

        by_stride = (x.T.reshape(_STRIDES, _STRIDE, -1) for x in (left, right))
        inputs = np.arange(_STRIDES), *by_stride
        return correlation * jax.lax.scan(stride, 0 * correlation, inputs, reverse=True)[0]

    return terms


def _strides_needed(
    activation: Nonlinearity, covariance: Array, h: Array, tolerance: float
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
