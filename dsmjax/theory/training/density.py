"""The eigenvalues of the features' second moment U, whose modes training learns one by one.

U is a multiple of the identity plus a part of limited rank. So it has an atom where that rank
falls short of p, and above the atom a density: −Im g/(πψp) at the ridge −x + i0.
"""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.kernel import NEGLIGIBLE_POWER
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.flags import stand_in
from dsmjax.results import AbstractResult
from dsmjax.theory.core.root import solve
from dsmjax.theory.points import Model, Points, point_kernel, pose, prepare
from dsmjax.theory.scores import flagged

from .continuation import follow

# The ridge swings from the positive axis to the negative one, halving the angle that is left.
_ANGLES_LEFT = np.append(np.pi * np.array([0.8, 0.6, 0.4]), 0.5 ** np.arange(0.5, 44))
_SWING = -np.cos(_ANGLES_LEFT) + 1j * np.sin(_ANGLES_LEFT)


class EigenvalueDensity(AbstractResult):
    """The distribution of U's p eigenvalues. The density and the atom together have weight 1.

    Attributes:
        density: of the continuous part, at each `x`. It is 0 at and below the atom.
        atom: the eigenvalue s², or s² + v² if `psi_n` is inf. No eigenvalue is smaller.
        atom_weight: the share of the eigenvalues that equal `atom`, which may be 0.
        status: a `Status` per point.
    """

    density: Float[Array, "*points"]
    atom: Float[Array, "*points"]
    atom_weight: Float[Array, "*points"]
    status: Int8[Array, "*points"]


def eigenvalue_density(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    x: ArrayLike,
) -> EigenvalueDensity:
    """The density of U's eigenvalues at `x`.

    The other arguments are those of `learning_curve`, with m = d = ∞. All numbers broadcast.
    A bulk can be narrow and close to the atom: a grid that is logarithmic in x − atom finds it.
    """
    model, numbers = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, x=x)
    return EigenvalueDensity.of(
        Task(PointKernel(_density, len(_SWING) * model.cost), model, numbers).run()
    )


@point_kernel
def _density(model: Model, points: Points) -> Results:
    v2, s2, psi_n, psi_p, x = (points[name] for name in ("v2", "s2", "psi_n", "psi_p", "x"))
    kernel = model.kernel
    # The samples' nonlinear parts add v² times a Wishart matrix. It counts as a multiple of the
    # identity if ψn = ∞, or if float64 cannot tell any of its eigenvalues from the atom.
    width = v2 * (1 + jnp.sqrt(psi_p / psi_n)) ** 2
    has_bulk = jnp.isfinite(psi_n) & (width > 1e-16 * s2)
    atom = s2 + jnp.where(has_bulk, 0, v2)
    rank = jnp.where(has_bulk, psi_n, 0) + (kernel.linear > NEGLIGIBLE_POWER * kernel.nonlinear)
    atom_weight = jnp.maximum(1 - rank / psi_p, 0)

    # Solving for U − atom keeps the relative accuracy of x − atom.
    is_above = x > atom
    shifted = {
        "v2": jnp.where(has_bulk, v2, 0),
        "s2": 0 * s2,
        "lam": stand_in(is_above, x - atom, 1.0),
    }
    root, problem, status = solve(pose(model, points | shifted), points["status"])
    fits, status = follow(root, problem, problem.ridge[None] * _SWING[:, None], status)
    before, last = -reciprocal(fits.omega[-2:]).imag
    # Off the support, Im g halves with the angle. On it, Im g has reached its limit.
    density = jnp.where(is_above & (last > 0.7 * before), last / (np.pi * psi_p), 0)
    return flagged({"density": density, "atom": atom, "atom_weight": atom_weight}, status)
