"""Adaptive quadrature that crosses an interval once, panel by panel."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from .panels import panel_rule

_ORDER = 24
_MOST_PANELS = 400


class _Integration(NamedTuple):
    left: Scalar
    width: Scalar
    total: Float[Array, " size"]
    tries: Scalar


@functools.cache
def _last_coefficients() -> np.ndarray:
    """Maps weighted values on a panel to its last Legendre coefficients, times its width."""
    nodes, _ = panel_rule(np.array([-1.0, 1.0]), _ORDER)
    basis = np.polynomial.legendre.legvander(nodes, _ORDER - 1) * np.sqrt(2 * np.arange(_ORDER) + 1)
    return basis.T[-3:]


def integrate(
    f: Callable[[Float[Array, " node"]], Float[Array, "node size"]],
    size: int,
    stops: Float[Array, " stop"],
    first_width: Scalar,
    tolerance: Scalar,
) -> Float[Array, " size"]:
    """∫ f dx from the least of `stops` to the greatest, or NaN if f cannot be resolved.

    Args:
        f: maps the sorted nodes of one panel to `size` integrands at each.
        stops: points that no panel straddles. List any feature that the nodes could miss.
        first_width: of the first panel to try.
        tolerance: on the error of interpolating f on a panel. Gauss's rule has twice the degree,
            so the integral is far more accurate.

    Derivatives, in forward mode only, hold the panels fixed.
    """
    stops = jax.lax.stop_gradient(stops)
    end = stops.max()

    def advance(state: _Integration) -> _Integration:
        next_stop = jnp.where(stops > state.left, stops, end).min()
        # Going a little further than planned is cheaper than leaving a sliver.
        planned = state.left + state.width
        right = jnp.where(planned + state.width / 4 < next_stop, planned, next_stop)
        nodes, weights = panel_rule(jnp.stack([state.left, right]), _ORDER)
        terms = weights[:, None] * f(nodes)
        error = jax.lax.stop_gradient(jnp.abs(_last_coefficients() @ terms).max())
        growth = jnp.clip(0.9 * (tolerance / error) ** (1 / 10), 0.4, 3)
        width = (right - state.left) * growth
        accepted = error <= tolerance
        return _Integration(
            jnp.where(accepted, right, state.left),
            jnp.where(
                accepted,
                jnp.maximum(width, state.width),
                jnp.minimum(width, 0.6 * (right - state.left)),
            ),
            state.total + jnp.where(accepted, terms.sum(0), 0),
            state.tries + 1,
        )

    last = jax.lax.while_loop(
        lambda state: (state.left < end) & (state.width > 0) & (state.tries < _MOST_PANELS),
        advance,
        _Integration(stops.min(), first_width, jnp.zeros(size), jnp.zeros((), int)),
    )
    return jnp.where(last.left < end, jnp.nan, last.total)
