"""Gradient flow from A = 0, as a mixture of ridge fits at complex ridges.

At time τ the weights are (1 − exp(−τ(U + λ)))·(U + λ)⁻¹V = Σ_j w_j·(U + λ + s_j)⁻¹V, with
Talbot's nodes s_j and weights w_j. So each error is a quadratic form in w:

    1 − 2hμ²·Σ_j w_j·𝒦_j + hμ²·Σ_jk w_j·w_k·T_jk.
"""

import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from dsmjax.numerics.elementary import reciprocal
from dsmjax.numerics.flags import not_negative, stand_in
from dsmjax.numerics.quadrature.talbot import NODES, pairs, step_weights
from dsmjax.theory.core.equations import Problem, State
from dsmjax.theory.core.points import Model, Points, point_cost, solve_points

from .continuation import follow

# τ = 0 is a limit, in which the nodes go to infinity. This is as good as 0 in float64.
_EARLIEST = 1e-30


class Flow(NamedTuple):
    """The quadratic forms on the contour for one τ per point. Points are the last axis."""

    linear: Array  # hμ²·𝒦_j
    test_form: Array  # hμ²·T_jk
    train_form: Array

    def test(self, stretch: Any = 1.0) -> Array:
        """The test error at `stretch`·τ, for a `stretch` near 1: one, or one per point."""
        return self._error(self.test_form, stretch)

    def train(self, stretch: Any = 1.0) -> Array:
        return self._error(self.train_form, stretch)

    def _error(self, form: Array, stretch: Any) -> Array:
        w = step_weights(jnp.atleast_1d(stretch))
        quadratic = jnp.einsum("jkp,jkp->p", operator.mul(*pairs(w)), form)
        return not_negative(1 + 2 * (quadratic - 2 * (w * self.linear).sum(0)).real)


def flow_cost(model: Model) -> int:
    """How many numbers one point needs in its widest array."""
    return len(NODES) * max(2 * len(NODES), point_cost(model))


def flow_at(model: Model, points: Points, tau: Array) -> tuple[Flow, Array]:
    """The flow around the valid times `tau` at 1-D `points`, and its status."""
    rate = reciprocal(stand_in(tau > _EARLIEST, tau, _EARLIEST))
    # The path starts on the positive axis, beside the first node.
    beside = abs(NODES[0])
    numbers = points.numbers | {"lam": points.numbers["lam"] + beside * rate}
    root, problem, status = solve_points(model, points._replace(numbers=numbers))
    ridges = problem.ridge[None] + (NODES - beside)[:, None] * rate[None]
    states, status = follow(root, problem, ridges, status)
    return _quadratic_forms(states, problem, ridges), status


def _quadratic_forms(s: State, p: Problem, ridges: Array) -> Flow:
    """Solve for how the fits j and k co-vary, with [f] = ⟨f·G_j·G_k⟩ and e = a²μ²c.

    The 2 × 2 system of docs/training-time.md is nearly singular at an interpolation threshold.
    Here the ζ-equations have been used to cancel its entries and its determinant on paper.
    """
    a2, h, v2, s2, per_sample = (x[None, None] for x in (p.a2, p.h, p.v2, p.s2, 1 / p.psi_n))
    signal, noise = a2 * p.mu2, h * p.mu2
    plain, by_c, by_c2 = p.spectrum.resolvent_pairs(s.kappa1, s.omega + s.kappa2)
    by_e, by_e2 = signal * by_c, signal**2 * by_c2
    (omega_j, omega_k), (g_j, g_k) = pairs(s.omega), pairs(reciprocal(s.omega))
    (ridge_j, ridge_k), y_j, K_j = pairs(ridges), s.y[:, None], s.G[:, None]

    coupling = by_e + v2 * g_j * g_k
    # The diagonal entries are each a part without the coupling, plus a multiple of it.
    features_part = (ridge_j + s2) * g_j + noise * omega_k * plain
    samples_part = 1 + per_sample * noise * by_e
    features = features_part + y_j * omega_k * coupling
    samples = samples_part + per_sample * omega_j * coupling
    inverse = reciprocal(features_part * samples + samples_part * y_j * omega_k * coupling)

    def T(by_B: Any, by_Be: Any, beta: Any) -> Array:
        source, share = beta + by_B * omega_j * omega_k, per_sample * y_j
        delta = samples * source + share * coupling * omega_j * omega_k * by_Be
        Delta = share * (coupling * source + features * by_Be)
        return by_B + (Delta * by_e + delta * plain) * inverse

    return Flow(
        linear=noise[0] * s.G,
        test_form=noise * T(by_e + noise * plain, by_e2 + noise * by_e, v2 + s2),
        train_form=noise * (K_j - ridge_k * T(0.0, 0.0, 1.0)),
    )
