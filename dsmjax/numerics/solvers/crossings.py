"""The first and the last place where several smooth curves are all at or below their levels.

A fixed grid steps over narrow peaks, and over extrema that barely reach the level. This walks
from left to right instead. The values and slopes at a step's two ends define a cubic, which lies
within the span of its four Bézier control points. A step is taken only if those rule out
a hidden crossing, and is shortened otherwise. So the steps shrink at an extremum until it is
known on which side of the level that lies, and grow where the level is far away.

A step that brackets a crossing is shortened to end on it. That locates the crossing without a
second search, which would compile the curves a second time.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Scalar

T = TypeVar("T")
_Floats = Float[Array, " point"]
_Flags = Bool[Array, " point"]
_PerCurve = Float[Array, "curve point"]
_Monitors = Float[Array, "monitor curve point"]
# Maps positions to positive values and to monitor functions, as in adaptive meshing. Those are
# monotone, and a curve bends only as fast as one of its monitors changes, so they limit the step.
Curves = Callable[[_Floats], tuple[_PerCurve, _Monitors]]

_MOST_CHANGE = 1.5  # Of a monitor, in one step.
_TARGET_CHANGE = 0.75 * _MOST_CHANGE
_TINY_CHANGE = 1e-6  # Such a step can hide only its square, which rounding drowns.
_TOLERANCE = 1e-7  # On a crossing's distance from a sample, in steps. The error is its square.
_ROUNDING = 1e-14  # Of a value or a position, relative to it.
_NARROW = 1e-5  # A peak this narrow, with both flanks above the level, is not worth climbing.
_SHORTEST_STEP = 1e-15
_MOST_TRIALS = 400  # For each curve.


class Crossings(NamedTuple):
    first: _Floats  # Where the last curve falls to its level for the first time; NaN if never.
    last: _Floats  # And for the last time.
    starts_below: _Flags
    ends_below: _Flags
    end_values: _PerCurve
    finished: _Flags  # False if a curve was NaN, or could not be resolved.


class _Sample(NamedTuple):
    x: _Floats
    value: _PerCurve
    height: _PerCurve  # log(value/level)
    slope: _PerCurve  # Of the height.
    monitors: _Monitors

    @property
    def is_below(self) -> _Flags:
        return self.height.max(0) <= 0


class _Walk(NamedTuple):
    here: _Sample
    step: _Floats
    first: _Floats
    last: _Floats
    starts_below: _Flags
    active: _Flags
    trials: Scalar


def find_crossings(curves: Curves, levels: _PerCurve, start: _Floats, end: _Floats) -> Crossings:
    """Walk each point from `start` to `end`. Not differentiable."""

    @jax.jit  # Traced once, for its shapes and for its values.
    def sample(x: _Floats) -> _Sample:
        value, slope, monitors = jax.jvp(curves, (x,), (jnp.ones_like(x),), has_aux=True)
        return _Sample(x, value, jnp.log(value / levels), slope / value, monitors)

    def advance(walk: _Walk) -> _Walk:
        here, has_begun = walk.here, walk.trials > 0  # The first pass only samples the start.
        there = sample(jnp.minimum(here.x + walk.step, end))
        is_safe, growth = _control_step(here, there)
        falls = has_begun & is_safe & ~here.is_below & there.is_below
        crossing, is_close = _interpolate_crossing(here, there)
        overshoots = falls & ~is_close
        is_finite = jnp.isfinite(there.height + there.slope).all(0)
        moves = walk.active & is_finite & (is_safe | ~has_begun) & ~overshoots

        step = jnp.where(overshoots, crossing - here.x, (there.x - here.x) * growth)
        can_go_on = jnp.where(moves, there.x < end, step > _SHORTEST_STEP)
        return _Walk(
            here=_choose(moves, there, here),
            step=jnp.where(has_begun, step, _TARGET_CHANGE),
            first=jnp.where(moves & falls & jnp.isnan(walk.first), crossing, walk.first),
            last=jnp.where(moves & falls, crossing, walk.last),
            starts_below=jnp.where(has_begun, walk.starts_below, there.is_below),
            active=walk.active & can_go_on,
            trials=walk.trials + 1,
        )

    blank = jax.tree.map(lambda x: jnp.zeros(x.shape), sample.eval_shape(start))._replace(x=start)
    nowhere, everywhere = jnp.full_like(start, jnp.nan), jnp.ones(start.shape, bool)
    walk = jax.lax.while_loop(
        lambda walk: walk.active.any() & (walk.trials < _MOST_TRIALS * len(levels)),
        advance,
        _Walk(blank, 0 * start, nowhere, nowhere, everywhere, everywhere, jnp.zeros((), int)),
    )
    stop = walk.here
    return Crossings(
        walk.first, walk.last, walk.starts_below, stop.is_below, stop.value, stop.x >= end
    )


def _control_step(left: _Sample, right: _Sample) -> tuple[_Flags, _Floats]:
    """Whether a step has at most one crossing, and the factor by which to change its length."""
    width = (right.x - left.x)[None]
    inner = left.height + left.slope * width / 3, right.height - right.slope * width / 3
    controls = jnp.stack([left.height, *inner, right.height])
    legs = jnp.diff(controls, axis=0)
    variation = jnp.abs(legs).sum(0)
    change = _monitor_change(left, right)
    smooth = change <= _MOST_CHANGE

    # The margins are for the difference between a curve and its cubic.
    above = smooth & (controls.min(0) > variation / 4)
    below = smooth & (controls.max(0) < -variation / 4)
    falling = smooth & (legs.max(0) < -variation / 10)
    rising = smooth & (legs.min(0) > variation / 10)
    harmless = below | (smooth & (variation <= _ROUNDING)) | (change <= _TINY_CHANGE)
    spike = (width < _NARROW) & (left.slope > 0) & (right.slope < 0) & (controls.min(0) > 0)
    is_safe = (above | spike).any(0) | (harmless | falling).all(0) | (harmless | rising).all(0)

    # One curve that is clearly above its level sets the step, whatever the others do.
    limiting = jnp.where(above.any(0), jnp.where(above, change, jnp.inf).min(0), change.max(0))
    growth = jnp.clip(_TARGET_CHANGE / limiting, 0.25, jnp.where(is_safe, 2.0, 0.5))
    return is_safe, jnp.where(jnp.isnan(growth), 0.25, growth)


def _interpolate_crossing(left: _Sample, right: _Sample) -> tuple[_Floats, _Flags]:
    """Where the last curve reaches its level in a safe step, and whether that is accurate.

    x is taken as a cubic in the height: a Newton step from the nearer end, bent by the other.
    """
    ends = (left.x[None], left.height, left.slope), (right.x[None], right.height, right.slope)
    (x, height, slope), (far_x, far_height, far_slope) = _choose(
        left.height < -right.height, ends, ends[::-1]
    )
    share = height / (height - far_height)
    secant = (far_height - height) / (far_x - x)
    near, far = (jnp.nan_to_num(secant / s).clip(0, 4) - 1 for s in (slope, far_slope))
    crossing = x + (far_x - x) * share * (1 + (1 - share) * ((1 - share) * near - share * far))
    crossing = jnp.where(left.height > 0, crossing, -jnp.inf)
    is_rounding = jnp.abs(height) <= _ROUNDING * (1 + jnp.abs(x * slope))
    is_close = (share <= _TOLERANCE) | is_rounding | (_monitor_change(left, right) <= _TINY_CHANGE)
    latest = crossing.max(0)
    return latest, (is_close & (crossing == latest[None])).any(0)


def _monitor_change(left: _Sample, right: _Sample) -> _PerCurve:
    return jnp.abs(right.monitors - left.monitors).max(0)


def _choose(condition: Bool[Array, "*batch point"], new: T, old: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
