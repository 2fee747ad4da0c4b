"""The minimum of Φ."""

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.flags import flag, flag_curvature, stand_in
from dsmjax.numerics.solvers.newton import Sides, Unknowns, find_root, implicit
from dsmjax.results import Status, first_failure, unless

from .conditioning import feature_equation_near_capacity
from .potential import loads, row_equations
from .problem import Activation, Problem


def equations(x: Unknowns, p: Problem) -> Sides:
    """The two sides of each equation that holds at the minimum."""
    fit = p.fit(x)
    load, G = loads(fit, p)
    return [*row_equations(fit, load, p), feature_equation_near_capacity(fit, load, G, p)]


def solve(p: Problem, status: Array) -> tuple[Unknowns, Problem, Array]:
    """The differentiable root, the problem to use it with, and the new status.

    A failed point gets a harmless root, so that it cannot spoil a gradient shared with others.
    """
    guess = tuple(jnp.where(status == 0, x, jnp.nan) for x in _start(jax.lax.stop_gradient(p)))
    root, converged = find_root(equations, guess, p)
    status = first_failure(status, unless(converged, Status.NOT_CONVERGED))
    root = tuple(jnp.where(status == 0, x, 1.0) for x in root)
    if len(root) > len(p.rows):
        # Where the fit interpolates every row, each y vanishes with λ. The errors have a limit
        # there, but their slope in λ is lost in rounding, so it is NaN rather than noise.
        has_slope = root[-2] > 1e-18
        p = p._replace(ridge=stand_in(has_slope, flag(has_slope, p.ridge), p.ridge))
    elif p.activation is Activation.LINEAR:  # There ω alone vanishes, and the curvature is lost.
        p = p._replace(ridge=flag_curvature(root[-1] * p.psi_p > 1e-13 * p.target.mu2, p.ridge))
    return implicit(equations, root, p), p, status


def _start(p: Problem) -> Unknowns:
    """The root if every mode were white, with the variance that ψp features leave of it."""
    left = {"signal": 1 + p.psi_p * p.spectrum.mean_square, "noise": 1 + p.psi_p}
    power = p.sum_over_modes(lambda m: {n: m.variance[n].at_mean for n in left})
    linear = {name: p.modes[0].variance[name].at_mean for name in left}
    white = {n: p.white[n] + (power[n] - linear[n]) + linear[n] / left[n] for n in left}
    first, second = (row.of(white) for row in p.rows)
    per_sample, inverse_count = reciprocal(p.psi_n), p.rows[1].inverse_count
    load = p.psi_p * per_sample
    # The second row type acts as a ridge, until the features outnumber all the rows.
    free = 1 if inverse_count is None else jnp.maximum(1 - load / (1 + 1 / inverse_count), 0)
    ridge = p.ridge + second * free
    # ω solves ψp·ω² − b·ω − ridge·first/ψn = 0.
    b, c = ridge + first * (1 - load), 4 * load * ridge * first
    wide = jnp.abs(b) + jnp.sqrt(b * b + c)
    omega = jnp.where(b > 0, wide, c / wide) / (2 * p.psi_p)
    per_row = [first] if inverse_count is None else [first, second * inverse_count]
    return (*(omega / (omega + variance * per_sample) for variance in per_row), omega)
