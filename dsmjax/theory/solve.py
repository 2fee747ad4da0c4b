"""The paper's ζ₁ … ζ₄, 𝒦 and its derivatives, from the core's root."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import PointKernel, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.spectra import Values
from dsmjax.numerics.flags import flag
from dsmjax.numerics.solvers.newton import Unknowns, implicit
from dsmjax.results import AbstractResult

from . import paper
from .core import root as core
from .core.averages import total
from .core.problem import Problem
from .points import Model, Points, point_kernel, pose, prepare


class Solution(AbstractResult):
    """The physical root of the ζ-equations at q = 0, z = −λ.

    Attributes:
        zeta: ζ₁ … ζ₄ along the last axis. Without a manifold, ζ₄ takes ψ_D = ν₁ = 1.
        residual: of the paper's four equations there. None without a manifold.
        K, dK_dq, dK_dz: 𝒦 and its partial derivatives.
        test, train: the errors, by the paper's formulas. Those subtract from 1, so a tiny error
            has more digits in `learning_curve`.
        parameters: the numbers in the equations, for `paper.residual`.
        status: a `Status` per point.
    """

    zeta: Float[Array, "*points 4"]
    residual: Float[Array, "*points 4"] | None
    K: Float[Array, "*points"]
    dK_dq: Float[Array, "*points"]
    dK_dz: Float[Array, "*points"]
    test: Float[Array, "*points"]
    train: Float[Array, "*points"]
    parameters: paper.Parameters
    status: Int8[Array, "*points"]

    def _shown(self) -> dict[str, object]:
        return {name: x for name, x in super()._shown().items() if name != "parameters"}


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
    model, numbers = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam)
    values = Task(PointKernel(_solve, model.cost), model, numbers).run()
    parameters = paper.Parameters(*(values.pop(name) for name in paper.Parameters._fields))
    return Solution.of({"residual": None, "parameters": parameters} | values)


@point_kernel
def _solve(model: Model, points: Points) -> dict[str, Array]:
    root, problem, status = core.solve(pose(model, points), points["status"])
    psi_D, nu2 = problem.spectrum.manifold or (1.0, 1.0)
    levels = {name: points[name] for name in ("a2", "h", "v2", "s2", "psi_n", "psi_p")}
    p = paper.Parameters(mu2=model.kernel.linear, nu2=nu2, psi_D=psi_D, lam=problem.ridge, **levels)

    def total_K(q: Values, z: Values) -> Values:  # The points are independent.
        moved = _tilted(problem, q)._replace(ridge=-z)
        return _averages(implicit(core.equations, root, moved), moved)[0].sum()

    dK_dq, dK_dz = jax.grad(total_K, (0, 1))(jnp.zeros_like(problem.ridge), -problem.ridge)
    K, cG = _averages(root, problem)
    test, train = paper.errors(K, dK_dq, dK_dz, p)
    values = {"K": K, "dK_dq": dK_dq, "dK_dz": dK_dz, "test": test, "train": train}
    values |= {name: jnp.broadcast_to(x, K.shape) for name, x in p._asdict().items()}
    vectors = {"zeta": _zeta(root, K, cG, p)}
    if problem.spectrum.manifold:
        finite = p._replace(psi_n=jnp.minimum(p.psi_n, 1e100))  # ψn·ζ₁ has a limit.
        vectors["residual"] = paper.equations(_zeta(root, K, cG, finite), K, 0.0, -p.lam, finite)
    return (
        {name: flag(status == 0, x) for name, x in values.items()}
        | {name: flag(status[:, None] == 0, x) for name, x in vectors.items()}
        | {"status": status}
    )


def _averages(root: Unknowns, p: Problem) -> tuple[Values, Values]:
    """𝒦 = ⟨G⟩, and ⟨cG⟩."""
    return p.spectrum.means(p.spectrum.resolvent(*p.inverse_G(p.fit(root), p.modes[0]).line))


def _tilted(p: Problem, q: Values) -> Problem:
    """The paper's q adds q·(a²c + h) to Θ, for the linear modes alone."""
    (linear,), (samples, noise) = p.modes, p.rows
    variance = {**linear.variance, "input": total(p.target.inputs.values())}
    return p._replace(
        modes=(linear._replace(variance=variance),),
        white={**p.white, "input": 0.0},
        rows=(samples, noise._replace(shares={**noise.shares, "input": q})),
    )


def _zeta(root: Unknowns, K: Values, cG: Values, p: paper.Parameters) -> paper.Zeta:
    """ζ₁ = ⟨cG⟩/ψn     ζ₂ = 1/(ω·ψn)     ζ₃ = ω·⟨ΘG⟩/κ₃     ζ₄ = 𝒦·ν₁²·κ₁/ψ_D"""
    y, omega = root
    k1, k2, k3 = p.a2 * p.mu2 * y, p.h * p.mu2, p.s2 + p.v2 * y + p.lam
    zeta = (
        cG / p.psi_n,
        1 / omega / p.psi_n,
        omega * (k1 * cG + k2 * K) / k3,
        K * p.nu2 * k1 / p.psi_D,
    )
    return jnp.stack(zeta, axis=-1)
