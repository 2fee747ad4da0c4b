"""Newton's method for a few positive unknowns per point, with implicit derivatives.

Everything is elementwise over a batch of points: the unknowns are a tuple of arrays, and a
Jacobian is a nested list of arrays. That compiles to vector code, where a batched
`linalg.solve` would call LAPACK once per point.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.numerics.derivatives import reciprocal, sparse_jvp
from dsmjax.numerics.elementary import in_one_pass, rough_exp, rough_log_ratio, shared

Unknowns = tuple[Array, ...]
Matrix = list[list[Array]]
Sides = list[tuple[Any, Any]]
# Maps unknowns and parameters to the two positive sides of each equation. The ratio of
# equation i's sides must not fall as unknown i grows.
Equations = Callable[[Unknowns, Any], Sides]

_TOLERANCE = 2e-7  # On the last step, which leaves an error of about its square.
_ROUNDING = 1e-15
_MOST_STEPS = 150


def find_root(equations: Equations, start: Unknowns, parameters: Any) -> tuple[Unknowns, Array]:
    """Solve log(left/right) = 0 in the logs of the unknowns; also say where that succeeded.

    A point that starts as NaN fails without delaying the others. The unknowns may be complex,
    if `start` is near the branch wanted. Not differentiable: pass the root to `implicit`.
    """
    start, parameters = jax.lax.stop_gradient((start, parameters))

    def residual(x: Unknowns) -> list[Array]:
        return [rough_log_ratio(left, right) for left, right in equations(x, parameters)]

    def advance(state: tuple[Array, Unknowns, Array]) -> tuple[Array, Unknowns, Array]:
        count, x, last_length = state
        step, length = _newton_step(residual, x)
        # Long steps cross plateaus quickly but can cycle, so the limit tightens to one e-fold,
        # over which the curvature of a sum of exponentials changes little.
        limit = jnp.maximum(1.0, 8.0 - count / 2)
        # A finished point stays put, so that its result does not depend on its neighbours.
        active = last_length > _TOLERANCE
        share = jnp.where(active, limit / jnp.maximum(length, limit), 0)
        x = tuple(value * rough_exp(share * change) for value, change in zip(x, step, strict=True))
        return count + 1, x, jnp.where(active, length, last_length)

    def unfinished(state: tuple[Array, Unknowns, Array]) -> Array:
        return (state[0] < _MOST_STEPS) & jnp.any(state[2] > _TOLERANCE)

    first = jnp.zeros((), int), start, jnp.ones_like(start[0], float)
    _, root, length = jax.lax.while_loop(unfinished, advance, first)
    return root, length <= _TOLERANCE


def _newton_step(residual: Callable[[Unknowns], list[Array]], x: Unknowns) -> tuple[Any, Array]:
    """The step −J⁻¹·residual in log x, and its length or, if more, what rounding alone can give."""
    matrix, values = _jacobian(residual, x)
    for i, row in enumerate(matrix):
        row[i] += 10 * _ROUNDING  # On a plateau, rounding must not pick the way.
    (*step, last), inverse_pivot = _solve(matrix, [-value for value in values])
    uncertainty = jnp.abs(_ROUNDING * inverse_pivot)
    step = in_one_pass(
        [*step, jnp.where(jnp.abs(last) < uncertainty - _TOLERANCE, uncertainty, last)]
    )
    return step, functools.reduce(jnp.maximum, map(jnp.abs, step))


def _jacobian(residual: Callable[[Unknowns], list[Array]], x: Unknowns) -> tuple[Matrix, Any]:
    """∂residual[i]/∂log x[j] at each point, and the residual."""

    def scaled(changes: Unknowns) -> tuple[list[Array], list[Array]]:
        values = residual(tuple(a * (1 + change) for a, change in zip(x, changes, strict=True)))
        return values, values

    # One change per unknown serves every point, because the points are independent.
    rows, values = jax.jacfwd(scaled, has_aux=True)((jnp.zeros(()),) * len(x))
    return list(map(list, rows)), values


def _solve(matrix: Matrix, right: Sequence[Array]) -> tuple[list[Array], Array]:
    """Gaussian elimination, which needs no pivoting here. Also returns 1/(the last pivot)."""
    (pivot, *top), *rows = matrix
    inverse = reciprocal(pivot)
    if not rows:
        return [right[0] * inverse], inverse
    factors = [row[0] * inverse for row in rows]
    reduced = [
        [a - factor * b for a, b in zip(row[1:], top, strict=True)]
        for factor, row in zip(factors, rows, strict=True)
    ]
    rest, last = _solve(
        reduced, [a - f * right[0] for f, a in zip(factors, right[1:], strict=True)]
    )
    return [(right[0] - sum(a * b for a, b in zip(top, rest, strict=True))) * inverse, *rest], last


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(equations: Equations, root: Unknowns, parameters: Any) -> Unknowns:
    """`root`, with the derivatives in `parameters` that the implicit function theorem gives it."""
    return root


def _implicit_jvp(equations: Equations, primals: Any, tangents: Any) -> tuple[Unknowns, Unknowns]:
    # Through `implicit` again, so that derivatives of every order are implicit too.
    root, parameters = implicit(equations, *primals), primals[1]

    def residual(x: Unknowns, parameters: Any) -> list[Array]:
        return [left - right for left, right in equations(x, parameters)]

    matrix, _ = _jacobian(lambda x: residual(x, parameters), root)
    drift = sparse_jvp(functools.partial(residual, root), parameters, tangents[1])
    step, _ = _solve(shared(matrix), shared(drift))
    return root, shared(tuple(-x * change for x, change in zip(root, step, strict=True)))


implicit.defjvp(_implicit_jvp, symbolic_zeros=True)
