"""The paper's ζ₁ … ζ₄, 𝒦 and its derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.spectra import MarchenkoPastur
from dsmjax.numerics.solvers.newton import Unknowns, implicit
from dsmjax.results import AbstractResult
from dsmjax.theory.core.equations import Problem, equations, state
from dsmjax.theory.core.points import Model, evaluate, locate, point_cost, prepare


class Solution(AbstractResult):
    """The physical root of the ζ-equations at q = 0, z = −λ.

    Attributes:
        zeta: ζ₁ … ζ₄ along the last axis. Without a manifold, ζ₄ takes ψ_D = ν₁ = 1.
        K, dK_dq, dK_dz: 𝒦 and its partial derivatives.
        status: a `Status` per point.
    """

    zeta: Array
    K: Array
    dK_dq: Array
    dK_dz: Array
    status: Array


def solve(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
) -> Solution:
    """Solve the ζ-equations. The arguments are those of `learning_curve`."""
    model, arrays = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam)
    return for_any_shape(_solve, model, arrays, point_cost(model))


def _solve(model: Model, arrays: dict[str, Any]) -> Solution:
    (zeta, *rest), status = evaluate(_paper_quantities, model, locate(model, arrays))
    K, dK_dq, dK_dz = rest
    return Solution(jnp.stack(zeta, -1), K, dK_dq, dK_dz, status)


def _paper_quantities(root: Unknowns, p: Problem) -> tuple[Any, Array, Array, Array]:
    def total(q: Array, z: Array) -> Array:
        moved = p._replace(q_linear=q, ridge=-z)
        return state(implicit(equations, root, moved), moved).G.sum()

    dK_dq, dK_dz = jax.grad(total, (0, 1))(jnp.zeros_like(p.ridge), -p.ridge)
    s = state(implicit(equations, root, p), p)
    kappa3 = p.s2 + p.v2 * s.y + p.ridge
    is_manifold = isinstance(p.spectrum, MarchenkoPastur)
    zeta = (
        s.cG / p.psi_n,
        1 / s.omega / p.psi_n,
        (s.kappa1 * s.cG + s.kappa2 * s.G) * s.omega / kappa3,
        s.G * s.kappa1 * (p.spectrum.linear / p.spectrum.psi_D if is_manifold else 1),  # pyright: ignore[reportAttributeAccessIssue]
    )
    return zeta, s.G, dK_dq, dK_dz
