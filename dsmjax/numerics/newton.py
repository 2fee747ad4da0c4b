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
        x = tuple(value * jnp.exp(share * change) for value, change in zip(x, move, strict=True))
        return count + 1, x, jnp.where(active, length, last_length)

    def unfinished(state: tuple[Array, Unknowns, Array]) -> Array:
        return (state[0] < _MOST_STEPS) & jnp.any(state[2] > _TOLERANCE)

    _, root, length = jax.lax.while_loop(unfinished, step, (0, start, jnp.ones(start[0].shape)))
    return root, length <= _TOLERANCE


def _newton_move(equations: Equations, x: Unknowns, parameters: Any) -> tuple[list[Array], Array]:
    """The step in log x, and how far rounding alone could move the root."""
    sides = equations(x, parameters)
    slopes = _jacobian(lambda x: equations(x, parameters), x)
    matrix, residual, scales = [], [], []
    for i, ((left, right), row) in enumerate(zip(sides, slopes, strict=True)):
        scales.append(left * right)  # Multiplying each row by this saves its divisions.
        matrix.append([(a * right - b * left) * u for (a, b), u in zip(row, x, strict=True)])
        matrix[i][i] += 10 * _ROUNDING * scales[i]  # On a plateau, rounding must not pick the way.
        residual.append(-jnp.log(left / right) * scales[-1])
    move, inverse_pivot = _solve(matrix, residual)
    # Without the barrier, XLA recomputes all of the above for each use of the step.
    return jax.lax.optimization_barrier((move, jnp.abs(_ROUNDING * scales[-1] * inverse_pivot)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(equations: Equations, root: Unknowns, parameters: Any) -> Unknowns:
    """`root`, with the derivatives in `parameters` that the implicit function theorem gives it."""
    return root


def _implicit_jvp(equations: Equations, primals: Any, tangents: Any) -> tuple[Unknowns, Unknowns]:
    # Through `implicit` again, so that derivatives of every order are implicit too.
    root, parameters = implicit(equations, *primals), primals[1]
    leaves, structure = jax.tree.flatten(parameters)
    moving = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents[1]))
        if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
    }

    def residual(x: Unknowns, moved: dict[int, Array]) -> list[Array]:
        changed = structure.unflatten(moved.get(*item) for item in enumerate(leaves))
        return [left - right for left, right in equations(x, changed)]

    at = {index: leaves[index] for index in moving}
    _, drift = jax.jvp(functools.partial(residual, root), (at,), (moving,))
    move, _ = _solve(_jacobian(lambda x: residual(x, {}), root), [-change for change in drift])
    return root, tuple(move)


implicit.defjvp(_implicit_jvp, symbolic_zeros=True)


def _jacobian(function: Callable[[Unknowns], Any], x: Unknowns) -> list[list[Any]]:
    """Entry [i][j] is the derivative of output i in x[j], at each point."""

    def column(j: int) -> Any:
        def shifted(shift: Array) -> Any:
            return function((*x[:j], x[j] + shift, *x[j + 1 :]))

        return jax.jacfwd(shifted)(0.0)

    return [list(row) for row in zip(*map(column, range(len(x))), strict=True)]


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


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1/x, whose derivatives reuse it instead of dividing again."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result
