"""A `scipy.optimize.root` loop on the convex two-unknown form, with exact derivatives."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import scipy.optimize

from .paper import MU2, Setting, averages, errors, first_guess, levels


def _equations(logs: np.ndarray, s: Setting) -> tuple[list[float], list[list[float]]]:
    """The logs of two ratios that must be 1, and their Jacobian in log y and log g."""
    y, g = map(math.exp, logs.tolist())
    alpha, floor = s.a2 * MU2 * y, s.h * MU2
    G, cG, GG, cGG, ccGG = averages(alpha, 1 / g + floor, s.psi_D)
    signal, ridge = alpha * cG + s.v2 * y * g, (s.s2 + s.lam) * g
    samples, features = s.psi_n * y + signal, signal + floor * G + ridge
    mixed = alpha * cGG / g + s.v2 * y * g
    return [math.log(samples / s.psi_n), math.log(features / s.psi_p)], [
        [1 - alpha * alpha * ccGG / samples, mixed / samples],
        [mixed / features, (mixed + floor * GG / g + ridge) / features],
    ]


def point_errors(s: Setting) -> tuple[float, float]:
    """The test and train errors: one solve, and the implicit function theorem."""
    y, omega = first_guess(s)
    try:
        start = math.log(y), -math.log(omega)
        found = scipy.optimize.root(_equations, start, args=(s,), jac=True, tol=1e-10)
    except (ArithmeticError, ValueError):
        return math.nan, math.nan
    residual, ((a, b), (c, d)) = _equations(found.x, s)
    if not max(map(abs, residual)) < 1e-9:
        return math.nan, math.nan
    y, g = map(math.exp, found.x.tolist())
    alpha = s.a2 * MU2 * y
    G, _, GG, cGG, ccGG = averages(alpha, 1 / g + s.h * MU2, s.psi_D)
    # 𝒦 = ⟨G⟩ changes by −u and −w per unit that q or z adds to the two ratios' numerators.
    K_y, K_g, determinant = -alpha * cGG, GG / g, a * d - b * c
    u, w = (
        (d * K_y - c * K_g) / (determinant * s.psi_n),
        (a * K_g - b * K_y) / (determinant * s.psi_p),
    )
    direct = s.a2 * cGG + s.h * GG
    dK_dq = u * alpha * (s.a2 * ccGG + s.h * cGG) - direct * (1 + w / g)
    return errors(G, dK_dq, w * g, s)


def grid_errors(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Test and train errors on the outer product of t, psi_D, psi_n, psi_p and lam: (2, points)."""
    t, *others = (axis.tolist() for axis in axes.values())
    points = itertools.product(map(levels, t), *others)
    return np.array([point_errors(Setting(*per_t, *rest)) for per_t, *rest in points]).T


def scattered_errors(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    points = np.stack(list(columns.values()), 1).tolist()
    return np.array([point_errors(Setting(*levels(t), *rest)) for t, *rest in points]).T
