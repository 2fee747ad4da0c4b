"""Bracket the first and the last place where a set of smooth curves is at or below zero.

A fixed grid steps over narrow peaks, and over extrema that barely reach zero. This walks from
left to right instead. The values and slopes at a step's two ends define a cubic, which lies
within the span of its four Bézier control points. A step is taken only if those leave no room
for a hidden crossing, and is shortened otherwise. So the walk slows down at an extremum until
it knows on which side of zero that lies, and strides on where zero is far away.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")
# Maps positions (points,) to heights (curves, points) and to gauges (gauges, curves, points).
# The gauges are monotone, and a curve bends only as fast as one of its gauges moves.
Curves = Callable[[Array], tuple[Array, Array]]

_STRIDE = 1.5  # The most that a gauge may move in one step.
_ROUNDING = 1e-14  # Of a height.
_NARROW = 1e-5  # A peak this narrow, with both flanks above zero, is not worth climbing.
_SHORTEST_STEP = 1e-12
_MOST_TRIALS = 400  # For each curve.


class Bracket(NamedTuple):
    above: Array
    below: Array
    found: Array


class Crossings(NamedTuple):
    """Of the highest curve. The brackets hold its first and last fall through zero."""

    first: Bracket
    last: Bracket
    starts_below: Array
    ends_below: Array
    finished: Array


class _Sample(NamedTuple):
    x: Array
    height: Array
    slope: Array
    gauges: Array

    @property
    def is_below(self) -> Array:
        return self.height.max(0) <= 0


class _Walk(NamedTuple):
    here: _Sample
    step: Array
    crossings: Crossings
    active: Array


def bracket_crossings(curves: Curves, start: Array, end: Array) -> Crossings:
    """Walk each point from `start` to `end`. Not differentiable.

    A walk that meets NaN, or cannot resolve its curves, is not `finished`.
    """

    @jax.jit  # Traced once, for its shapes and its values.
    def sample(x: Array) -> _Sample:
        height, slope, gauges = jax.jvp(curves, (x,), (jnp.ones_like(x),), has_aux=True)
        return _Sample(x, height, slope, gauges)

    def advance(state: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        trials, (here, step, crossings, active) = state
        # The first pass only samples the start, so that `curves` is compiled once.
        is_first = trials == 0
        there = sample(jnp.where(is_first, start, jnp.minimum(here.x + step, end)))
        is_safe, growth = _judge(here, there)
        is_finite = jnp.isfinite(there.height + there.slope).all(0)
        moves = active & is_finite & (is_first | is_safe)

        falls = moves & ~is_first & ~here.is_below & there.is_below
        bracket = Bracket(here.x, there.x, falls)
        crossings = Crossings(
            first=_choose(falls & ~crossings.first.found, bracket, crossings.first),
            last=_choose(falls, bracket, crossings.last),
            starts_below=jnp.where(is_first, there.is_below, crossings.starts_below),
            ends_below=jnp.where(moves, there.is_below, crossings.ends_below),
            finished=crossings.finished | (moves & (there.x >= end)),
        )
        step = jnp.where(is_first, step, (there.x - here.x) * growth)
        active &= ~crossings.finished & (moves | (~is_first & (step > _SHORTEST_STEP)))
        return trials + 1, _Walk(_choose(moves, there, here), step, crossings, active)

    blank = jax.tree.map(lambda x: jnp.zeros(x.shape), sample.eval_shape(start))
    no = jnp.zeros(start.shape, bool)
    nowhere = Bracket(start, start, no)
    walk = _Walk(blank, jnp.ones(start.shape), Crossings(nowhere, nowhere, no, no, no), ~no)
    most_trials = _MOST_TRIALS * len(blank.height)
    _, walk = jax.lax.while_loop(
        lambda state: state[1].active.any() & (state[0] < most_trials), advance, (0, walk)
    )
    return walk.crossings


def _judge(left: _Sample, right: _Sample) -> tuple[Array, Array]:
    """Whether a step crosses zero at most once, and the factor by which to change its length."""
    width = (right.x - left.x)[None]
    inner = left.height + left.slope * width / 3, right.height - right.slope * width / 3
    controls = jnp.stack([left.height, *inner, right.height])
    legs = jnp.diff(controls, axis=0)
    travel = jnp.abs(legs).sum(0)
    moved = jnp.abs(right.gauges - left.gauges).max(0)
    smooth = moved <= _STRIDE

    # The margins are for the difference between a curve and its cubic.
    above = smooth & (controls.min(0) > travel / 4)
    below = smooth & (controls.max(0) < -travel / 4)
    falling = smooth & (legs.max(0) < -travel / 10)
    rising = smooth & (legs.min(0) > travel / 10)
    harmless = below | (smooth & (travel <= _ROUNDING))
    spike = (width < _NARROW) & (left.slope > 0) & (right.slope < 0) & (controls.min(0) > 0)
    is_safe = (above | spike).any(0) | (harmless | falling).all(0) | (harmless | rising).all(0)

    # One curve that is clearly above zero sets the pace, whatever the others do.
    pace = jnp.where(above.any(0), jnp.where(above, moved, jnp.inf).min(0), moved.max(0))
    growth = jnp.clip(0.75 * _STRIDE / pace, 0.25, jnp.where(is_safe, 2.0, 0.5))
    return is_safe, jnp.where(jnp.isnan(growth), 0.25, growth)


def _choose(condition: Array, new: T, old: T) -> T:
    def choose(a: Array, b: Array) -> Array:
        return jnp.where(jnp.broadcast_to(condition, a.shape), a, b)

    return jax.tree.map(choose, new, old)
