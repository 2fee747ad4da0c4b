"""Adaptive quadrature that crosses an interval once, panel by panel."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .panels import panel_rule

_ORDER = 24
_MOST_PANELS = 400


class _March(NamedTuple):
    left: Array
    width: Array
    total: Array
    tries: Array


@functools.cache
def _last_coefficients() -> np.ndarray:
    """Maps weighted values on a panel to its last Legendre coefficients, times its width."""
    nodes, _ = panel_rule(np.array([-1.0, 1.0]), _ORDER)
    basis = np.polynomial.legendre.legvander(nodes, _ORDER - 1) * np.sqrt(2 * np.arange(_ORDER) + 1)
    return basis.T[-3:]


def integrate(
    f: Callable[[Array], Array], size: int, stops: Array, first_width: Array, tolerance: Array
) -> Array:
    """∫ f dx from the least of `stops` to the greatest, or NaN if f cannot be resolved.

    Args:
        f: maps the sorted nodes of one panel to an array (node, `size`).
        stops: points that no panel straddles. List any feature that the nodes could miss.
        first_width: of the first panel to try.
        tolerance: on the error of interpolating f on a panel. Gauss's rule has twice the degree,
            so the integral is far more accurate.

    Derivatives, in forward mode only, hold the panels fixed.
    """
    stops = jax.lax.stop_gradient(stops)
    end = stops.max()

    def advance(march: _March) -> _March:
        next_stop = jnp.where(stops > march.left, stops, end).min()
        # Going a little further than planned is cheaper than leaving a sliver.
        planned = march.left + march.width
        right = jnp.where(planned + march.width / 4 < next_stop, planned, next_stop)
        nodes, weights = panel_rule(jnp.stack([march.left, right]), _ORDER)
        terms = weights[:, None] * f(nodes)
        error = jax.lax.stop_gradient(jnp.abs(_last_coefficients() @ terms).max())
        growth = jnp.clip(0.9 * (tolerance / error) ** (1 / 10), 0.4, 3)
        width = (right - march.left) * growth
        accepted = error <= tolerance
        return _March(
            jnp.where(accepted, right, march.left),
            jnp.where(
                accepted,
                jnp.maximum(width, march.width),
                jnp.minimum(width, 0.6 * (right - march.left)),
            ),
            march.total + jnp.where(accepted, terms.sum(0), 0),
            march.tries + 1,
        )

    last = jax.lax.while_loop(
        lambda march: (march.left < end) & (march.width > 0) & (march.tries < _MOST_PANELS),
        advance,
        _March(stops.min(), first_width, jnp.zeros(size), jnp.zeros((), int)),
    )
    return jnp.where(last.left < end, jnp.nan, last.total)
