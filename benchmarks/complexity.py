"""Sample complexity on 10³ settings, against a scan and `brentq` over the SciPy peer."""

import math
import time
from typing import Any

import jax
import numpy as np
from scipy.optimize import brentq

import dsmjax as dj

from .harness import report, timed
from .peers.scipy_root import Solver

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
SAME_CROSSING = 1e-3  # The peer's finite differences limit its accuracy.


def peer(density: int, t: float, psi_D: float, psi_p: float, lam: float, eps: float) -> float:
    """The first crossing alone: the scan stops there, and each solve starts from the last."""
    a2, h = math.exp(-2 * t), -math.expm1(-2 * t)
    b = h + a2 * (1 / psi_D - 1)
    r = 2 * h / (b + math.sqrt(b * b + 4 * a2 * h))
    allowed = a2 * r / (a2 * r + h) + eps / h
    solver = Solver()

    def excess(decade: float) -> float:
        return solver.errors(t, psi_D, 10**decade, psi_p, lam)[0] - allowed

    for step in range(SCANNED[0] * density, SCANNED[1] * density + 1):
        if excess(step / density) <= 0:
            if step == SCANNED[0] * density:
                return 0.0
            try:
                decade: Any = brentq(excess, (step - 1) / density, step / density, xtol=1e-6)
            except ValueError:  # The solver failed inside the bracket.
                return math.nan
            return 10**decade
    return math.inf


def main(quick: bool) -> None:
    rng = np.random.default_rng(0)
    columns = {name: a * (b / a) ** rng.random(SETTINGS) for name, (a, b) in RANGES.items()}
    numbers = {name: column for name, column in columns.items() if name != "psi_D"}
    data = dj.HiddenManifold(columns["psi_D"])
    ours = timed(lambda: jax.block_until_ready(dj.sample_complexity(data, "relu", **numbers)))
    psi_n = np.asarray(ours.result.psi_n)

    # The settings are independent draws, so the first few are a random subset.
    count = 20 if quick else 200
    settings = np.stack(list(columns.values()), 1)[:count].tolist()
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
    for density in POINTS_PER_DECADE:
        start = time.perf_counter()
        theirs = np.array([peer(density, *setting) for setting in settings])
        each = (time.perf_counter() - start) / count
        agree = np.isclose(theirs, psi_n[:count], rtol=SAME_CROSSING, atol=0)
        finite = agree & (ours.result.case[:count] == dj.Case.FINITE)
        cells = (
            f"SciPy, {density} points per decade",
            count,
            1e3 * each,
            "",
            each * SETTINGS / ours.best,
            int((~agree).sum()),
            np.abs(theirs[finite] / psi_n[:count][finite] - 1).max(),
        )
        rows.append(dict(zip(rows[0], cells, strict=True)))
    cases = ", ".join(f"{(ours.result.case == case).sum()} {case.name}" for case in dj.Case)
    report(f"Sample complexity, ReLU on a linear manifold ({cases})", rows)


if __name__ == "__main__":
    main(quick=False)
