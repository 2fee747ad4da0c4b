"""The equations' physical root at complex ridges, followed from a positive one.

For a ridge in the upper half-plane the equations have one root with y and ω in that half-plane
too, and it is the physical one. So a root is verified, whatever path led to it.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex

from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.solvers.newton import Unknowns, find_root, implicit
from dsmjax.results import Status, first_failure, unless
from dsmjax.theory.core.problem import Fit, Problem
from dsmjax.theory.core.root import equations

_SLACK = 1e-6  # On an angle, for a root that lies at the edge of its sector.


def follow(
    root: Unknowns, problem: Problem, ridges: Complex[Array, "steps points"], status: Array
) -> tuple[Fit, Array]:
    """The differentiable fit at each of `ridges`, and the status of each point's whole path.

    Args:
        root, problem, status: from `solve`, at a positive ridge near `ridges[0]`.
        ridges: in the upper half-plane. No step should be much longer than the distance to the
            negative axis, which keeps each root near the last.
    """

    def advance(last: Unknowns, ridge: Array) -> tuple[Unknowns, Unknowns]:
        root, converged = find_root(equations, last, problem._replace(ridge=ridge))
        root = _nan_unless(converged & _is_physical(root, ridge), root)
        return root, root

    def fit_at(root: Unknowns, ridge: Array) -> Fit:
        moved = problem._replace(ridge=ridge)
        return moved.fit(implicit(equations, root, moved))

    start = _nan_unless(status == 0, tuple(x.astype(complex) for x in root))
    last, roots = jax.lax.scan(advance, *jax.lax.stop_gradient((start, ridges)))
    arrived = jnp.isfinite(last[0])
    roots = tuple(stand_in(arrived[None], x, 1.0) for x in roots)
    fits = jax.vmap(fit_at)(roots, stand_in(arrived[None], ridges, 1.0))
    return fits, first_failure(status, unless(arrived, Status.NOT_CONVERGED))


def _nan_unless(ok: Array, root: Unknowns) -> Unknowns:
    return tuple(jnp.where(ok, x, jnp.nan) for x in root)


def _is_physical(root: Unknowns, ridge: Array) -> Array:
    """Whether every y and ω lie in the sector between the positive axis and the ridge."""
    angles = jnp.angle(jnp.asarray(root))
    inside = angles.max(0) <= jnp.angle(ridge) + _SLACK
    return inside & (angles[-1] >= 0) & (angles.min(0) >= -_SLACK * angles[-1])
