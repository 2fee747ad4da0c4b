"""Training curves: speed against a simulation, and failures over the supported range."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import dsmjax as dj

from .harness import Timing, report, timed
from .solver import RANGES

_RANGES = RANGES | {"tau": (1e-3, 1e12)}


def _time(function: Callable[..., Any], *arguments: Any, least: int = 3, **at: Any) -> Timing:
    return timed(lambda: jax.block_until_ready(function(*arguments, **at)), least=least)


def against_simulation(d: int) -> None:
    model = dj.HiddenManifold(0.5), "relu"
    at = {"t": 0.1, "psi_n": 4.0, "psi_p": 20.0, "lam": 1e-4}
    tau = np.geomspace(1e-2, 1e5, 100)
    simulate = functools.partial(dj.simulate, d=d, key=0, seeds=1, progress=False)
    timings = {
        "training_curve": _time(dj.training_curve, *model, tau=tau, **at),
        f"simulate, d = {d}, one seed": _time(simulate, *model, least=1, tau=tau, **at),
    }
    theory = timings["training_curve"].best
    report(
        "A curve of 100 training times at psi_p = 20",
        [
            {"call": name, "compile (s)": x.compile, "run (ms)": 1e3 * x.best}
            | {"times the theory's": x.best / theory}
            for name, x in timings.items()
        ],
    )


def over_the_range(count: int) -> None:
    rng = np.random.default_rng(0)
    at = {name: np.exp(rng.uniform(*np.log(ends), count)) for name, ends in _RANGES.items()}
    at["lam"][::5] = 0
    kinds = {
        "manifold": dj.HiddenManifold(at.pop("psi_D")),
        "with zeros": dj.Gaussian([5, 1, 1e-3, 0, 0]),
        "condition 1e12": dj.Gaussian(np.geomspace(1e-12, 1, 5)),
    }
    rows = []
    for name, data in kinds.items():
        timing = _time(dj.training_curve, data, "relu", least=1, **at)
        curve = timing.result
        fit = dj.learning_curve(data, "relu", **{k: x for k, x in at.items() if k != "tau"})
        ended = at["lam"] * at["tau"] > 50  # These points have reached the ridge fit.
        gap = abs(curve.test - fit.test) / np.maximum(fit.test, 1)
        rows.append(
            {"spectrum": name, "failed": int((~curve.ok).sum()), "points/s": count / timing.best}
            | {"largest gap to learning_curve once converged": float(gap[ended].max())}
        )
    report(f"training_curve at {count:,} random points", rows)


def main(quick: bool) -> None:
    against_simulation(50 if quick else 200)
    over_the_range(2_000 if quick else 100_000)
