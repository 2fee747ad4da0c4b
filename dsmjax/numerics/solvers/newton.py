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

from dsmjax.numerics.elementary import rough_exp, rough_log_ratio, shared, sparse_jvp

Unknowns = tuple[Array, ...]
Matrix = Sequence[Sequence[Array]]
# Maps unknowns and parameters to the two positive sides of each equation. The ratio of
# equation i's sides must not fall as unknown i grows.
Equations = Callable[[Unknowns, Any], Sequence[tuple[Any, Any]]]

_TOLERANCE = 2e-7  # On the last step, which leaves an error of about its square.
_ROUNDING = 1e-15
_MOST_STEPS = 150


def find_root(equations: Equations, start: Unknowns, parameters: Any) -> tuple[Unknowns, Array]:
    """Solve log(left/right) = 0 in the logs of the unknowns; also say where that succeeded.

    A point that starts as NaN fails without delaying the others. The unknowns may be complex,
    if `start` is near the branch wanted. Not differentiable: pass the root to `implicit`.
    """
    start, parameters = jax.lax.stop_gradient((start, parameters))

    def step(state: tuple[Array, Unknowns, Array]) -> tuple[Array, Unknowns, Array]:
        count, x, last_length = state
        move, blur = _newton_move(equations, x, parameters)
        length = functools.reduce(jnp.maximum, map(jnp.abs, move), blur)
        # Long steps cross plateaus quickly but can cycle, so the limit tightens to one e-fold,
        # over which the curvature of a sum of exponentials changes little.
        limit = jnp.maximum(1.0, 8.0 - count / 2)
        # A finished point stays put, so that its result does not depend on its neighbours.
        active = last_length > _TOLERANCE
        share = jnp.where(active, limit / jnp.maximum(length, limit), 0)
        x = tuple(value * rough_exp(share * change) for value, change in zip(x, move, strict=True))
        return count + 1, x, jnp.where(active, length, last_length)

    def unfinished(state: tuple[Array, Unknowns, Array]) -> Array:
        return (state[0] < _MOST_STEPS) & jnp.any(state[2] > _TOLERANCE)

    first = jnp.zeros((), int), start, jnp.ones_like(start[0], float)
    _, root, length = jax.lax.while_loop(unfinished, step, first)
    return root, length <= _TOLERANCE


def _newton_move(equations: Equations, x: Unknowns, parameters: Any) -> tuple[list[Array], Array]:
    """The step in log x, and how far rounding alone could move the root."""
    sides, slopes = _linearise(lambda x: equations(x, parameters), x)
    scales = [left * right for left, right in sides]  # Each row is times this, to save divisions.
    matrix = [
        [a * right - b * left for a, b in row]
        for (left, right), row in zip(sides, slopes, strict=True)
    ]
    for i, scale in enumerate(scales):
        matrix[i][i] += 10 * _ROUNDING * scale  # On a plateau, rounding must not pick the way.
    residual = [-rough_log_ratio(*pair) * scale for pair, scale in zip(sides, scales, strict=True)]
    matrix, residual, scale = shared((matrix, residual, scales[-1]))
    move, inverse_pivot = _solve(matrix, residual)
    return shared(move), jnp.abs(_ROUNDING * scale * inverse_pivot)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(equations: Equations, root: Unknowns, parameters: Any) -> Unknowns:
    """`root`, with the derivatives in `parameters` that the implicit function theorem gives it."""
    return root


def _implicit_jvp(equations: Equations, primals: Any, tangents: Any) -> tuple[Unknowns, Unknowns]:
    # Through `implicit` again, so that derivatives of every order are implicit too.
    root, parameters = implicit(equations, *primals), primals[1]

    def residual(x: Unknowns, parameters: Any) -> list[Array]:
        return [left - right for left, right in equations(x, parameters)]

    _, matrix = _linearise(lambda x: residual(x, parameters), root)
    drift = sparse_jvp(functools.partial(residual, root), parameters, tangents[1])
    move, _ = _solve(shared(matrix), shared(drift))
    return root, shared(tuple(-x * change for x, change in zip(root, move, strict=True)))


implicit.defjvp(_implicit_jvp, symbolic_zeros=True)


def _linearise(function: Callable[[Unknowns], Any], x: Unknowns) -> tuple[Any, list[list[Any]]]:
    """`function(x)`, and as entry [i][j] the derivative of output i in log x[j], at each point."""

    outputs, linear = jax.linearize(function, x)  # Once, for all the columns.
    zeros = tuple(map(jnp.zeros_like, x))

    def column(j: int) -> Any:
        return jax.jacfwd(lambda step: linear((*zeros[:j], step * x[j], *zeros[j + 1 :])))(0.0)

    return outputs, [list(row) for row in zip(*map(column, range(len(x))), strict=True)]


def _solve(matrix: Matrix, right: Sequence[Array]) -> tuple[list[Array], Array]:
    """Gaussian elimination, which needs no pivoting here. Also returns 1/(the last pivot)."""
    (pivot, *top), *rows = matrix
    inverse = 1 / pivot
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
