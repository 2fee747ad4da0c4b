"""Sample complexity on 10³ settings, against a scan and a bracketed search in Numba and SciPy."""

import functools
import itertools
import math
from typing import Any

import jax
import numba
import numpy as np
from scipy.optimize import brentq

import dsmjax as dj

from .harness import report, timed
from .peers import numba_loop, scipy_root
from .peers.paper import Setting, levels

SETTINGS = 1000
RANGES = {
    "t": (1e-3, 1),
    "psi_D": (0.05, 1),
    "psi_p": (10, 1e3),
    "lam": (1e-5, 1e-2),
    "eps": (1e-3, 0.1),
}
SCANNED = (-2, 6)  # Decades of ψn.
POINTS_PER_DECADE = (5, 20)
TOLERANCE = 1e-8  # Of a crossing, in decades.
SAME_CROSSING = 1e-6


def peer_rows(settings: np.ndarray) -> np.ndarray:
    """For each setting: a², h, v², s², ψ_D, ψp, λ and the test error that ε allows."""
    t, psi_D, psi_p, lam, eps = settings.T
    a2, h, v2, s2 = levels(t, np)
    b = h + a2 * (1 / psi_D - 1)
    r = 2 * h / (b + np.sqrt(b * b + 4 * a2 * h))
    return np.stack([a2, h, v2, s2, psi_D, psi_p, lam, a2 * r / (a2 * r + h) + eps / h], 1)


def _scipy_crossing(row: list[float], density: int) -> float:
    """The first crossing alone: the scan stops there."""
    *before, psi_p, lam, allowed = row

    @functools.cache
    def excess(decade: float) -> float:
        return scipy_root.point_errors(Setting(*before, 10**decade, psi_p, lam))[0] - allowed

    for step in range(SCANNED[0] * density, SCANNED[1] * density + 1):
        if excess(step / density) <= 0:
            if step == SCANNED[0] * density:
                return 0.0
            decade: Any = brentq(excess, (step - 1) / density, step / density, xtol=TOLERANCE)
            return 10**decade
    return math.inf


@numba.njit(fastmath=True, error_model="numpy")
def _excess(row: np.ndarray, decade: float) -> float:
    a2, h, v2, s2, psi_D, psi_p, lam, allowed = row
    setting = Setting(a2, h, v2, s2, psi_D, 10.0**decade, psi_p, lam)
    return numba_loop.point_errors(setting)[0] - allowed


@numba.njit(error_model="numpy")
def _numba_crossing(row: np.ndarray, density: int) -> float:
    """The same scan, then false position with the Illinois rule."""
    a = b = float(SCANNED[0])
    at_a = at_b = _excess(row, b)
    if at_b <= 0:
        return 0.0
    for step in range(SCANNED[0] * density + 1, SCANNED[1] * density + 1):
        a, at_a, b = b, at_b, step / density
        at_b = _excess(row, b)
        if at_b <= 0:
            break
    else:
        return math.inf
    for _ in range(50):
        x = b - at_b * (b - a) / (at_b - at_a)
        if abs(x - b) < TOLERANCE:
            return 10.0**x
        at_x = _excess(row, x)
        a, at_a = (a, at_a / 2) if at_x * at_b > 0 else (b, at_b)
        b, at_b = x, at_x
    return math.nan


@numba.njit(parallel=True)
def _numba_crossings(rows: np.ndarray, density: int) -> np.ndarray:
    psi_n = np.empty(len(rows))
    for i in numba.prange(len(rows)):
        psi_n[i] = _numba_crossing(rows[i], density)
    return psi_n


def with_numba(settings: np.ndarray, density: int) -> np.ndarray:
    return _numba_crossings(peer_rows(settings), density)


def with_scipy(settings: np.ndarray, density: int) -> np.ndarray:
    return np.array([_scipy_crossing(row, density) for row in peer_rows(settings).tolist()])


def main(quick: bool) -> None:
    rng = np.random.default_rng(0)
    columns = {name: a * (b / a) ** rng.random(SETTINGS) for name, (a, b) in RANGES.items()}
    numbers = {name: column for name, column in columns.items() if name != "psi_D"}
    data = dj.HiddenManifold(columns["psi_D"])
    ours = timed(lambda: jax.block_until_ready(dj.sample_complexity(data, "relu", **numbers)))
    psi_n = np.asarray(ours.result.psi_n)

    settings = np.stack(list(columns.values()), 1)
    # The settings are independent draws, so the first few are a random subset.
    peers = ("Numba", with_numba, SETTINGS), ("SciPy", with_scipy, 20 if quick else 200)
    rows = [
        {
            "method": "dsmjax",
            "settings timed": SETTINGS,
            "ms per setting": 1e3 * ours.best / SETTINGS,
            "compile s": ours.compile,
            "dsmjax is faster by": "",
            "failed or wrong": int((~ours.result.ok).sum()),
            "others off by": "",
        }
    ]
    for (name, peer, count), density in itertools.product(peers, POINTS_PER_DECADE):
        timing = timed(functools.partial(peer, settings[:count], density), 0.2 if quick else 1.0, 1)
        theirs, each = timing.result, timing.best / count
        agree = np.isclose(theirs, psi_n[:count], rtol=SAME_CROSSING, atol=0)
        finite = agree & (ours.result.case[:count] == dj.Case.FINITE)
        cells = (
            f"{name}, {density} points per decade",
            count,
            1e3 * each,
            timing.compile,
            each * SETTINGS / ours.best,
            int((~agree).sum()),
            np.abs(theirs[finite] / psi_n[:count][finite] - 1).max(),
        )
        rows.append(dict(zip(rows[0], cells, strict=True)))
    cases = ", ".join(f"{(ours.result.case == case).sum()} {case.name}" for case in dj.Case)
    report(f"Sample complexity, ReLU on a linear manifold ({cases})", rows)
    print("\nThe peers find the first crossing alone; dsmjax also finds the last, and the floor.")


if __name__ == "__main__":
    main(quick=False)
