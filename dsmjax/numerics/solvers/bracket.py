"""Roots of an elementwise function, by Newton steps that cannot leave a bracket."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Scalar

_Values = Float[Array, "*shape"]
Elementwise = Callable[[_Values], _Values]

_MOST_STEPS = 100


class Root(NamedTuple):
    value: _Values
    converged: Bool[Array, "*shape"]


class _Bracket(NamedTuple):
    x: _Values
    positive: _Values
    negative: _Values
    last_step: _Values
    converged: Bool[Array, "*shape"]
    active: Bool[Array, "*shape"]
    steps: Scalar


def bracketed_root(
    f: Elementwise, positive: ArrayLike, negative: ArrayLike, tolerance: float = 1e-12
) -> Root:
    """A root of `f` in each bracket, differentiable to any order in what `f` closes over.

    Args:
        f: maps an array of the brackets' shape to one of that shape, element by element.
        positive, negative: ends at which f ≥ 0 and f ≤ 0, in either order. They are not
            evaluated, and the root has no derivative in them.
        tolerance: on the last step, relative to 1 + |x|.

    Where f is NaN or never changes sign, `converged` is false and `value` lies in the bracket.
    """
    ends = jnp.broadcast_arrays(jnp.asarray(positive, float), jnp.asarray(negative, float))
    first, second = jax.lax.stop_gradient(ends)

    def solve(f: Elementwise, start: _Values) -> tuple[Array, Array]:
        root = _search(f, start, first, second, tolerance)
        return root.value, root.converged.astype(float)  # `custom_root` needs a float here.

    def divide_by_slope(linearised: Elementwise, change: _Values) -> Array:
        slope = linearised(jnp.ones_like(change))
        # A zero or NaN here would reach, through shared parameters, every other element.
        return change / jnp.where(jnp.abs(slope) > 0, slope, 1)

    middle = (first + second) / 2
    value, converged = jax.lax.custom_root(f, middle, solve, divide_by_slope, has_aux=True)
    return Root(value, converged > 0)


def _search(
    f: Elementwise, start: _Values, positive: _Values, negative: _Values, tolerance: float
) -> Root:
    def advance(old: _Bracket) -> _Bracket:
        x = old.x
        value, slope = jax.jvp(f, (x,), (jnp.ones_like(x),))
        above, below = jnp.where(value > 0, x, old.positive), jnp.where(value < 0, x, old.negative)
        step = jnp.where(value == 0, 0, -value / slope)
        small = tolerance * (1 + jnp.abs(x))
        arrived = (jnp.abs(step) <= small) & (jnp.isfinite(slope) | (value == 0))
        inside = (x + step - above) * (x + step - below) < 0
        is_good = arrived | (inside & (jnp.abs(step) <= jnp.abs(old.last_step) / 2))
        step = jnp.where(is_good, step, (above + below) / 2 - x)
        # Noise in f can keep steps large. A narrow bracket then counts, if both signs were seen.
        narrow = jnp.abs(above - below) <= small
        converged = arrived | (narrow & (above != positive) & (below != negative))
        active = ~(arrived | narrow | jnp.isnan(value))
        new = x + step, above, below, step, converged, active
        kept = (jnp.where(old.active, a, b) for a, b in zip(new, old[:-1], strict=True))
        return _Bracket(*kept, steps=old.steps + 1)

    everywhere = jnp.ones(start.shape, bool)
    width = negative - positive
    end = jax.lax.while_loop(
        lambda bracket: bracket.active.any() & (bracket.steps < _MOST_STEPS),
        advance,
        _Bracket(start, positive, negative, width, ~everywhere, everywhere, jnp.zeros((), int)),
    )
    return Root(end.x, end.converged)
