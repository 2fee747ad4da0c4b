"""The potential Φ, and the equations that hold at its minimum.

Φ is convex in the logarithms of the unknowns, so they have one positive root. In row type r a
mode has the variance A_r, the white modes have W_r, and Θ = Σ_r y_r·A_r and G = 1/(ω + Θ).
"""

import jax.numpy as jnp

from dsmjax.model.data.spectra import Values
from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.solvers.newton import Sides, Unknowns

from .averages import ONE, against_G, total
from .problem import Fit, Modes, Problem


def potential(x: Unknowns, p: Problem) -> Values:
    """Φ = Σ′ log(1 + Θ/ω) + (λ + Σ_r y_r·W_r)/ω + ψp·log ω + ψn·Σ_r ν_r·(y_r − log y_r)"""
    fit = p.fit(x)

    def log_det(modes: Modes) -> Values:
        return modes.spectrum.log_mean(*p.inverse_G(fit, modes).line) - jnp.log(fit.omega)

    features = (p.ridge + p.weigh(fit, p.white)) / fit.omega + p.psi_p * jnp.log(fit.omega)
    samples = total(
        (y - jnp.log(y)) / r.inverse_count for y, r in zip(x[:-1], p.rows, strict=False)
    )
    return p.sum_over_modes(log_det) + features + p.psi_n * samples


def loads(fit: Fit, p: Problem) -> tuple[list[Values], Values]:
    """load_r = Σ′ A_r·G + W_r/ω, and Σ′ G."""

    def average(modes: Modes) -> list[Values]:
        mean = against_G(modes.spectrum, p.inverse_G(fit, modes))
        return [*(mean(row.of(modes.variance)) for row in p.rows), mean(ONE)]

    (*counted, G), g = p.sum_over_modes(average), reciprocal(fit.omega)
    return [load + row.of(p.white) * g for load, row in zip(counted, p.rows, strict=True)], G


def row_equations(fit: Fit, load: list[Values], p: Problem) -> Sides:
    """∂Φ/∂y_r = 0:   y_r·(1 + load_r/(ψn·ν_r)) = 1"""
    return [
        (y * (1 + load_r * row.inverse_count * reciprocal(p.psi_n)), 1.0)
        for y, load_r, row in zip(fit.y, load, p.rows, strict=True)
        if row.inverse_count is not None
    ]


def feature_equation(fit: Fit, load: list[Values], p: Problem) -> tuple[Values, Values]:
    """∂Φ/∂ω = 0:   ψp = λ/ω + Σ_r y_r·load_r"""
    spent = total(y * load_r for y, load_r in zip(fit.y, load, strict=True))
    return p.psi_p, p.ridge / fit.omega + spent
