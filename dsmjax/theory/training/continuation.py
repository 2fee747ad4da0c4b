"""The equations' physical root at complex ridges, followed from a positive one.

For a ridge in the upper half-plane the equations have one root with y and ω in that half-plane
too, and it is the physical one. So a root is verified, whatever path led to it.
"""

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.solvers.newton import Unknowns, find_root, implicit
from dsmjax.results import Status, first_failure, unless
from dsmjax.theory.core.equations import Problem, State, equations, state

_SLACK = 1e-6  # On an angle, for a root that lies at the edge of its sector.


def follow(root: Unknowns, problem: Problem, ridges: Array, status: Array) -> tuple[State, Array]:
    """The differentiable state at each of `ridges`, and the status of each point's whole path.

    Args:
        root, status: from `solve_points`, at a positive ridge near `ridges[0]`.
        problem: with m = d = ∞. Its own ridge is ignored.
        ridges: (step, point), in the upper half-plane. No step should be much longer than the
            distance to the negative axis, which keeps each root near the last.
    """

    def advance(last: Unknowns, ridge: Array) -> tuple[Unknowns, Unknowns]:
        root, converged = find_root(equations, last, problem._replace(ridge=ridge))
        root = _nan_unless(converged & _is_physical(root, ridge), root)
        return root, root

    def state_at(root: Unknowns, ridge: Array) -> State:
        moved = problem._replace(ridge=ridge)
        return state(implicit(equations, root, moved), moved)

    start = _nan_unless(status == 0, tuple(x.astype(complex) for x in root))
    last, roots = jax.lax.scan(advance, *jax.lax.stop_gradient((start, ridges)))
    arrived = jnp.isfinite(last[0])
    roots = tuple(stand_in(arrived[None], x, 1.0) for x in roots)
    states = jax.vmap(state_at)(roots, stand_in(arrived[None], ridges, 1.0))
    return states, first_failure(status, unless(arrived, Status.NOT_CONVERGED))


def _nan_unless(ok: Array, root: Unknowns) -> Unknowns:
    return tuple(jnp.where(ok, x, jnp.nan) for x in root)


def _is_physical(root: Unknowns, ridge: Array) -> Array:
    """Whether y and ω lie in the sector between the positive axis and the ridge."""
    y, omega = (jnp.angle(x) for x in root)
    inside = jnp.maximum(y, omega) <= jnp.angle(ridge) + _SLACK
    return inside & (omega >= 0) & (y >= -_SLACK * omega)
