"""The errors, from the product of the residuals of two fits at two ridges.

The second fit is primed. At equal ridges this gives the errors of the ridge fit, and summed over
pairs of complex ridges it gives those of gradient flow. In row type r the target has the variance
Y_r and the covariance C_r with a linear mode. With u = Σ_r y_r·C_r, the mean fit is β = G·u.
"""

from typing import NamedTuple

import jax.numpy as jnp

from dsmjax.model.data.spectra import Values
from dsmjax.numerics.derivatives import reciprocal

from .averages import ONE, Polynomial, against_GG, total
from .problem import Fit, Modes, Parts, Problem


class Overlaps(NamedTuple):
    """The sums over modes that the pair system is made of."""

    rows: list[list[Values]]  # H_rs = Σ′ A_r·A_s·G·G′
    features: list[Values]  # H_r = Σ′ A_r·G·G′ + W_r/(ω·ω′)
    mean_fit: Values  # Σ′ β·β′


def covariance(fit: Fit, p: Problem) -> Polynomial:
    """u/μ₁ = Σ_r y_r·C_r/μ₁"""
    gains, inputs, _ = p.target
    return p.weigh(fit, {name: gain * inputs[name] for name, gain in gains.items()})


def penalised_loss(fit: Fit, p: Problem) -> Values:
    """L = Σ_r y_r·Y_r − Σ′ u·G·u"""
    gains, inputs, mu2 = p.target
    Y = p.weigh(fit, {name: gain**2 * inputs[name] for name, gain in gains.items()})
    u = covariance(fit, p)
    mean = against_GG(p.spectrum, p.inverse_G(fit, p.modes[0]), ONE * jnp.ones_like(fit.omega))
    return Y.at_mean - mu2 * mean(u * u)


def residuals(fit: Fit, p: Problem) -> Parts:
    """(gain − μ₁·β)/G for each part: how much of it the mean fit misses."""
    gains, variance = p.target.gains, p.modes[0].variance
    return {
        name: gain * fit.omega
        + total(p.total_share(fit, n) * (gain - gains[n]) * variance[n] for n in gains if n != name)
        for name, gain in gains.items()
    }


def mean_fit_errors(fit: Fit, other: Fit, p: Problem) -> Parts:
    """b_r = Y_r + Σ′(β·A_r·β′ − C_r·(β + β′)), part by part, as ⟨input·residual·residual′⟩."""
    mean = against_GG(p.spectrum, *(p.inverse_G(x, p.modes[0]) for x in (fit, other)))
    first, second = residuals(fit, p), residuals(other, p)
    return {name: mean(V * first[name] * second[name]) for name, V in p.target.inputs.items()}


def overlaps(fit: Fit, other: Fit, p: Problem) -> Overlaps:
    def average(modes: Modes) -> tuple[list[list[Values]], list[Values]]:
        mean = against_GG(modes.spectrum, p.inverse_G(fit, modes), p.inverse_G(other, modes))
        A = [row.of(modes.variance) for row in p.rows]
        return [[mean(A_r * A_s) for A_s in A] for A_r in A], [mean(A_r) for A_r in A]

    rows, features = p.sum_over_modes(average)
    gg = reciprocal(fit.omega) * reciprocal(other.omega)
    features = [H + row.of(p.white) * gg for H, row in zip(features, p.rows, strict=True)]
    mean = against_GG(p.spectrum, *(p.inverse_G(x, p.modes[0]) for x in (fit, other)))
    return Overlaps(rows, features, p.target.mu2 * mean(covariance(fit, p) * covariance(other, p)))


def pair_system(
    kE: list[Values], Z: Values, H: Overlaps, fit: Fit, other: Fit, p: Problem
) -> tuple[list[Values], Values]:
    """The two right-hand sides, less b_r, for X = Σ_r k_r·E_r·A_r and Z = Q/ψp.

    E_r = b_r + Σ′ A_r·G·(X + Z)·G′ + W_r·Z/(ω·ω′)               k_r = y_r·y′_r/(ψn·ν_r)
    Q = ω·ω′·Σ′(β·β′ + G·X·G′) + Σ′ Θ·G·Z·G′·Θ′ + Σ_r k_r·E_r·W_r

    In terms of the overlaps, and with k_r = 0 left out of `kE` for infinitely many rows:

    E_r = b_r + Σ_s H_rs·k_s·E_s + H_r·Z
    Q = ω·ω′·(Σ′ β·β′ + Σ_r H_r·k_r·E_r) + Σ_rs y_r·y′_s·H_rs·Z
    """
    E = [_dot(kE, H_r) + Z * H_z for H_r, H_z in zip(H.rows, H.features, strict=True)]
    theta = _dot(fit.y, [_dot(other.y, H_r) for H_r in H.rows])
    return E, fit.omega * other.omega * (H.mean_fit + _dot(kE, H.features)) + theta * Z


def _dot(first: list[Values] | tuple[Values, ...], second: list[Values]) -> Values:
    return total(a * b for a, b in zip(first, second, strict=False))
