"""Gradient flow from A = 0, as a mixture of ridge fits at complex ridges.

At time τ the weights are (1 − exp(−τ(U + λ)))·(U + λ)⁻¹V = Σ_j w_j·(U + λ + s_j)⁻¹V, with
Talbot's nodes s_j and weights w_j. So each error is Σ_jk w_j·w_k·(that error for the pair j, k).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.flags import not_negative, stand_in
from dsmjax.numerics.quadrature.talbot import NODES, step_weights, with_conjugates
from dsmjax.theory.core.conditioning import early_mean_fit_errors
from dsmjax.theory.core.errors import CoreErrors, pair_errors
from dsmjax.theory.core.problem import Fit
from dsmjax.theory.core.root import solve
from dsmjax.theory.points import Model, Points, pose

from .continuation import follow

# τ = 0 is a limit, in which the nodes go to infinity. This is as good as 0 in float64.
_EARLIEST = 1e-30


class Flow(NamedTuple):
    """The errors for each pair of nodes. By symmetry, j needs only the upper half-plane."""

    pairs: CoreErrors  # Of shape (j, k, points).

    def errors(self, stretch: Any = 1.0) -> CoreErrors:
        """At `stretch`·τ, for a `stretch` near 1: one, or one per point."""
        w = step_weights(jnp.atleast_1d(stretch))
        weights = w[:, None] * with_conjugates(w)[None]

        def mixed(error: Complex[Array, "j k points"]) -> Float[Array, " points"]:
            return not_negative(2 * jnp.einsum("jkp,jkp->p", weights, error).real)

        return CoreErrors(*map(mixed, self.pairs))


def flow_cost(model: Model) -> int:
    """How many numbers one point needs in its widest array."""
    return len(NODES) * max(2 * len(NODES), model.cost)


def flow_at(model: Model, points: Points, tau: Array) -> tuple[Flow, Array]:
    """The flow around the valid times `tau` at 1-D `points`, and its status."""
    rate = reciprocal(stand_in(tau * model.power > _EARLIEST, tau, _EARLIEST / model.power))
    # The path starts on the positive axis, beside the first node.
    beside = abs(NODES[0])
    start = pose(model, points | {"lam": points["lam"] + beside * rate})
    root, problem, status = solve(start, points["status"])
    fits, status = follow(
        root, problem, problem.ridge[None] + (NODES - beside)[:, None] * rate[None], status
    )

    def of_pair(fit: Fit, other: Fit) -> CoreErrors:
        return pair_errors(fit, other, early_mean_fit_errors(fit, other, problem), problem)

    each_pair = jax.vmap(jax.vmap(of_pair, (None, 0)), (0, None))
    return Flow(each_pair(fits, jax.tree.map(with_conjugates, fits))), status
