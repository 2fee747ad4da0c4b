"""The global minimum of an elementwise function with no narrow features, on an interval.

Each pass samples the slope in two cells, and keeps the two deepest sub-cells in which it turns
upwards. Newton's method would need fewer samples, but also the curvature, and compiling that
costs more than the samples of any likely call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_CELLS, _PASSES = 2, 4
_SHARES = np.linspace(0, 1, 33)[None, :, None]
SAMPLES = _CELLS * _SHARES.size  # Per point and pass.


class Minimum(NamedTuple):
    x: Array
    value: Array
    at_low: Array
    at_high: Array
    is_finite: Array  # Whether every sample was.


def find_minimum(f: Callable[[Array], tuple[Array, Array]], low: Array, high: Array) -> Minimum:
    """Minimise from 1-D `low` to `high`. `f` gives values and slopes at (..., points) arrays."""

    flat = SAMPLES - _CELLS, len(low)

    def zoom(cells: tuple[Array, Array, Array], _: None) -> tuple[Any, Any]:
        left, right, is_valley = cells
        x = left[:, None] + (right - left)[:, None] * _SHARES
        value, slope = f(x)
        # A valley's ends keep their signs, so that rounding cannot lose it.
        falls = (slope < 0).at[:, 0].max(is_valley).at[:, -1].min(~is_valley)
        turns = falls[:, :-1] & ~falls[:, 1:]
        # The bottom of the parabola that has both ends' slopes.
        share = jnp.nan_to_num(slope[:, :-1] / -jnp.diff(slope, axis=1)).clip(0, 1)
        run = jnp.diff(x, axis=1) * share
        depth = jnp.where(turns, value[:, :-1] + slope[:, :-1] * run / 2, jnp.inf)
        deepest = jnp.argsort(depth.reshape(flat), axis=0)[:_CELLS]
        left, right, is_valley, run, depth = (
            jnp.take_along_axis(array.reshape(flat), deepest, 0)
            for array in (x[:, :-1], x[:, 1:], turns, run, depth)
        )
        # An end from which the function falls is no minimum, even if rounding hides the fall.
        ends = (
            jnp.where(slope[0, 0] < 0, jnp.inf, value[0, 0]),
            jnp.where(slope[-1, -1] > 0, jnp.inf, value[-1, -1]),
        )
        seen = *ends, (left + run)[0], depth[0], (value + slope).sum((0, 1))
        return (left, right, is_valley), seen

    edges = jnp.linspace(low, high, _CELLS + 1)
    start = edges[:-1], edges[1:], jnp.zeros((_CELLS, len(low)), bool)
    _, (at_low, at_high, bottom, depth, totals) = jax.lax.scan(zoom, start, length=_PASSES)
    values = jnp.stack([at_low[0], at_high[0], depth[-1]])
    best = values.argmin(0)
    x = jnp.choose(best, [low, high, bottom[-1]], mode="clip")
    return Minimum(x, values.min(0), best == 0, best == 1, jnp.isfinite(totals).all(0))
