"""Prints the table under "Design search" in docs/searches.md: `best_design` against dense grids."""

from collections.abc import Callable
from typing import Any

import numpy as np

import dsmjax as dj

PROBLEMS, TIMES = 40, [0.003, 0.03, 0.3]
OVER = {"lam": (1e-8, 10.0), "psi_p": (0.1, 1e3)}

rng = np.random.default_rng(0)
psi_D, t, psi_n = (
    np.exp(rng.uniform(*np.log(ends), PROBLEMS)) for ends in [(0.02, 1), (1e-3, 1), (0.3, 100)]
)
model = dj.HiddenManifold(psi_D), "relu"


def error(t: Any = t, **design: Any) -> np.ndarray:
    score = dj.learning_curve(*model, t=t, psi_n=psi_n, **design).score
    return np.expm1(-2 * t) ** 2 * np.asarray(score)


def worst_error(**design: Any) -> np.ndarray:
    return np.max([error(np.full(PROBLEMS, time), **design) for time in TIMES], axis=0)


def samples_needed(**design: Any) -> np.ndarray:
    return np.asarray(dj.sample_complexity(*model, t=t, eps=eps, **design).psi_n)


def compare(name: str, objective: Callable[..., np.ndarray], side: int, **goal: Any) -> np.ndarray:
    """Prints one row, and returns the grid's least value for each problem."""
    lam, psi_p = (np.geomspace(*ends, side) for ends in OVER.values())
    least = objective(lam=lam[:, None, None], psi_p=psi_p[:, None]).min((0, 1))
    design = dj.best_design(*model, over=OVER, **goal)
    worse = np.sum(~(design.value <= least * (1 + 1e-10)))
    counts = side**2, worse, design.converged.sum()
    counts += np.median(design.evaluations), design.evaluations.max()
    print(f"| {name} |", *(f"{float(count):,.0f} |" for count in counts), flush=True)
    return least


print("| objective | grid points | worse than the grid | converged | evaluations, median | most |")
print("| --- " * 6 + "|")
eps = compare("error", error, 120, t=t, psi_n=psi_n)
compare("required ψn", samples_needed, 60, t=t, eps=eps)
compare("largest error of three times, which has kinks", worst_error, 120, times=TIMES, psi_n=psi_n)
