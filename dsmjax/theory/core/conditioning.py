"""The same equations, rewritten so that nothing cancels at an interpolation threshold.

The tests check each against the plain forms in `potential.py` and `pairs.py`.
"""

import jax.numpy as jnp

from dsmjax.model.data.spectra import Values
from dsmjax.numerics.derivatives import reciprocal

from .averages import ONE, against_GG, total
from .pairs import Overlaps, covariance, residuals
from .problem import Activation, Fit, Parts, Problem


def feature_equation_near_capacity(
    fit: Fit, load: list[Values], G: Values, p: Problem
) -> tuple[Values, Values]:
    """`feature_equation`, which counts how the ψp features are spent.

    The first row type can take at most ψn of them, and linear modes at most 1. Near such a
    capacity the sum is flat, so count what is left unused.
    """
    on_samples, *on_others = (y * load_r for y, load_r in zip(fit.y, load, strict=True))
    is_full = _is_near(p.psi_p, p.psi_n)
    capacity, unused = jnp.where(is_full, p.psi_n, 0), fit.y[0]
    spent = jnp.where(is_full, 0, on_samples) + total(on_others)
    if p.activation is Activation.LINEAR:
        is_full = _is_near(p.psi_p, 1.0)
        capacity, spent = jnp.where(is_full, 1, capacity), jnp.where(is_full, 0, spent)
        unused = jnp.where(is_full, fit.omega * G, unused)
    excess = p.psi_p - capacity
    surplus = jnp.where(excess > 0, excess, 0)
    return capacity * unused + surplus, spent + (surplus - excess) + p.ridge * reciprocal(fit.omega)


def _is_near(psi_p: Values, capacity: Values | float) -> Values:
    return (capacity < 1.5 * psi_p) & (psi_p < 1.5 * capacity)


def early_mean_fit_errors(fit: Fit, other: Fit, p: Problem) -> Parts:
    """`mean_fit_errors`, as Y less what is learnt, which keeps its slope as training starts."""
    gains, inputs, mu2 = p.target
    inverse, other_inverse = (p.inverse_G(x, p.modes[0]) for x in (fit, other))
    single = against_GG(p.spectrum, inverse, ONE * jnp.ones_like(fit.omega))
    double = against_GG(p.spectrum, inverse, other_inverse)
    u, other_u, missed = covariance(fit, p), covariance(other, p), residuals(fit, p)
    return {
        name: gains[name] * (gains[name] * V.at_mean - mu2 * single(V * u))
        - mu2 * double(V * other_u * missed[name])
        for name, V in inputs.items()
    }


def solve_pair_system(
    b: list[Values], H: Overlaps, fit: Fit, other: Fit, p: Problem
) -> tuple[list[Values], Values]:
    """k_r·E_r and Z.

    With the equations for y′ and ω put in, the system is that of a network of resistors, in the
    potentials e_r = k_r·E_r/y_r and z = Z/ω. Infinitely many rows have e_r = 0.

        ψn·ν_r·e_r + ω·H_r·(e_r − z) + Σ_s y_s·H_rs·(e_r − e_s) = b_r
        (λ/ω′)·z + Σ_r ω·y_r·H_r·(z − e_r) = ω·Σ′ β·β′
    """
    count = sum(row.inverse_count is not None for row in p.rows)
    links, sources = [], []  # Each row of `links` has its way to ground last.
    for r, row in enumerate(p.rows[:count]):
        scale = row.inverse_count * reciprocal(p.psi_n)
        to_rows = [scale * y * H_rs for y, H_rs in zip(fit.y, H.rows[r], strict=True)]
        to_ground = total([1.0, *to_rows[count:]])
        links.append([*to_rows[:count], scale * fit.omega * H.features[r], to_ground])
        sources.append(scale * b[r])
    to_rows = [fit.omega * y * H_r for y, H_r in zip(fit.y, H.features, strict=True)]
    to_ground = total([fit.ridge * reciprocal(other.omega), *to_rows[count:]])
    links.append([*to_rows[:count], 0.0, to_ground])
    *e, z = _potentials(links, [*sources, fit.omega * H.mean_fit])
    return [y * e_r for y, e_r in zip(fit.y, e, strict=False)], fit.omega * z


def _potentials(links: list[list[Values]], sources: list[Values]) -> list[Values]:
    """Solve Σ_j links[i][j]·(x_i − x_j) = sources[i], where the last x is 0, without subtracting.

    This is the elimination of Grassmann, Taksar and Heyman. It never reads the diagonal.
    """
    if not sources:
        return []
    (_, *onward), *others = links
    inverse = reciprocal(total(onward))
    shares, own = [link * inverse for link in onward], sources[0] * inverse
    rest = _potentials(
        [[a + row[0] * share for a, share in zip(row[1:], shares, strict=True)] for row in others],
        [source + row[0] * own for source, row in zip(sources[1:], others, strict=True)],
    )
    return [total([own, *(share * x for share, x in zip(shares, rest, strict=False))]), *rest]
