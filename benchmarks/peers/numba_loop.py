"""The convex two-unknown form in Numba on all cores, with every derivative worked out by hand."""

import math
from collections.abc import Mapping

import numba
import numpy as np

from .paper import MU2, Setting, averages, first_guess, levels

_compile = numba.njit(fastmath=True, error_model="numpy", inline="always")
_averages, _first_guess, _levels = map(_compile, (averages, first_guess, levels))


@_compile
def point_errors(s: Setting) -> tuple[float, float]:
    y, omega = _first_guess(s)
    S, N = s.a2 * MU2, s.h * MU2
    length = 1.0
    for _ in range(100):
        G, cG, GG, cGG, ccGG = _averages(S * y, omega + N, s.psi_D)
        g = 1 / omega
        signal, noise = y * (S * cG + s.v2 * g), N * G + (s.s2 + s.lam) * g
        # The Hessian of the convex function, in log y and log g.
        yy = signal - (S * y) ** 2 * ccGG + s.psi_n * y
        yg = y * (S * cGG * omega + s.v2 * g)
        gg = yg + N * GG * omega + (s.s2 + s.lam) * g
        inverse = 1 / (yy * gg - yg * yg)
        if length < 2e-7:
            break
        first, second = s.psi_n * y + signal, signal + noise
        first, second = first * math.log(first / s.psi_n), second * math.log(second / s.psi_p)
        dy, dg = (yg * second - gg * first) * inverse, (yg * first - yy * second) * inverse
        length = max(abs(dy), abs(dg))
        share = 1.0 if length < 6 else 6 / length
        y, omega = y * math.exp(share * dy), omega * math.exp(-share * dg)
    else:
        return math.nan, math.nan
    # One adjoint solve gives both derivatives of 𝒦 = ⟨G⟩.
    K_y, K_g = -S * y * cGG, omega * GG
    u, w = (gg * K_y - yg * K_g) * inverse, (yy * K_g - yg * K_y) * inverse
    dK_dq = (
        -(s.a2 * cGG + s.h * GG)
        + u * S * y * (s.a2 * ccGG + s.h * cGG)
        - w * omega * (s.a2 * cGG + s.h * GG)
    )
    return 1 - N * (2 * G + MU2 * dK_dq - (1 - MU2) * w * g), 1 - N * (G + s.lam * w * g)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def _on_grid(per_t: np.ndarray, axes: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    psi_D, psi_n, psi_p, lam = axes
    for row in numba.prange(out.shape[1]):
        i, j, k = row // (len(psi_D) * len(psi_n)), row // len(psi_n) % len(psi_D), row % len(psi_n)
        a2, h, v2, s2 = per_t[i]
        for p in range(len(psi_p)):
            for r in range(len(lam)):
                setting = Setting(a2, h, v2, s2, psi_D[j], psi_n[k], psi_p[p], lam[r])
                out[0, row, p, r], out[1, row, p, r] = point_errors(setting)


def grid_errors(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    t, *others = axes.values()
    sizes = [len(axis) for axis in axes.values()]
    out = np.empty((2, math.prod(sizes[:3]), *sizes[3:]))
    with numba.parallel_chunksize(4):  # Shares the rows out as they finish, to balance the cores.
        _on_grid(np.stack(levels(t, np), 1), tuple(others), out)
    return out.reshape(2, -1)


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def _at_points(columns: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    t, psi_D, psi_n, psi_p, lam = columns
    for i in numba.prange(len(t)):
        a2, h, v2, s2 = _levels(t[i], math)
        setting = Setting(a2, h, v2, s2, psi_D[i], psi_n[i], psi_p[i], lam[i])
        out[0, i], out[1, i] = point_errors(setting)


def scattered_errors(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    out = np.empty((2, len(columns["t"])))
    _at_points(tuple(columns.values()), out)
    return out
