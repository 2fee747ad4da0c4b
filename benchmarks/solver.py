"""Learning curves on random grids over the supported range, against three peers."""

import functools
import importlib
import math
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from .harness import isolated, report, timed

RANGES = {
    "t": (1e-6, 10),
    "psi_D": (1e-3, 1),
    "psi_n": (1e-3, 1e5),
    "psi_p": (1e-3, 1e5),
    "lam": (1e-10, 100),
}
GRIDS = [(1, 1, 1, 1, 1), (5, 2, 5, 10, 2), (10, 10, 20, 50, 10)]
PEERS = {
    "Numba": "numba_loop:grid_errors",
    "optimistix": "optimistix_newton:grid_errors",
    "SciPy": "scipy_root:grid_errors",
}
WRONG = 1e-6  # Relative error of the test or the train error.
_CHECKED = 200  # Points per grid that are compared with 80-digit values.

Axes = dict[str, np.ndarray]


def random_axes(sizes: tuple[int, ...], seed: int = 2603) -> Axes:
    rng = np.random.default_rng(seed)
    return {
        name: np.sort(np.exp(rng.uniform(*np.log(ends), size)))
        for (name, ends), size in zip(RANGES.items(), sizes, strict=True)
    }


def _contender(name: str) -> Callable[[Axes], Any]:
    """A function from axes to the test and the train errors."""
    if name in PEERS:
        return pkgutil.resolve_name(f"{__package__}.peers.{PEERS[name]}")

    import jax

    import dsmjax as dj

    def by_sweep(axes: Axes, outputs: Any = None) -> Any:
        result = dj.sweep(dj.HiddenManifold(1.0), "relu", outputs=outputs, progress=False, **axes)
        return result.test.values, result.train.values

    def by_call(numbers: Axes) -> Any:
        curve = dj.learning_curve(dj.HiddenManifold(numbers.pop("psi_D")), "relu", **numbers)
        return curve.test, curve.train

    if name.startswith("dsmjax sweep"):
        _ = dj.sweep, importlib.import_module("xarray")  # No contender's imports are timed.
        # The peers compute the test and train errors alone. By default a sweep adds two more.
        return by_sweep if name.endswith("default") else lambda x: by_sweep(x, ["test", "train"])
    call = jax.jit(by_call) if name.endswith("jit") else by_call
    return lambda axes: jax.device_get(call(dict(zip(axes, np.ix_(*axes.values()), strict=True))))


def _measure(name: str, axes: Axes, seconds: float) -> tuple[float, float, np.ndarray]:
    timing = timed(functools.partial(_contender(name), axes), seconds)
    return timing.best, timing.compile, np.reshape(timing.result, (2, -1))


@functools.cache
def _exact(psi_D: float, **numbers: float) -> list[float]:
    from tests import oracle

    return list(
        map(float, oracle.errors(oracle.manifold(psi_D), oracle.relu_kernel(), **numbers)[:2])
    )


def _relative_errors(axes: Axes, found: np.ndarray, count: int) -> np.ndarray:
    shape = tuple(map(len, axes.values()))
    chosen = np.random.default_rng(0).permutation(math.prod(shape))[:count]
    exact = [
        _exact(**{name: axes[name][i] for name, i in zip(axes, index, strict=True)})
        for index in zip(*np.unravel_index(chosen, shape), strict=True)
    ]
    return np.abs(found[:, chosen].T / exact - 1).max(1)


def main(quick: bool) -> None:
    for sizes in GRIDS[1:2] if quick else GRIDS:
        rows, ours = [], None
        for name in ("dsmjax sweep", "dsmjax sweep, default", "dsmjax call", "dsmjax jit", *PEERS):
            axes = random_axes(sizes)
            if name == "SciPy":  # It would take minutes, so it gets a few whole (ψp, λ) planes.
                axes |= {
                    n: axes[n][1::5][: 1 + (n != "psi_D")]
                    for n in list(axes)[:3]
                    if sizes == GRIDS[2]
                }
            (best, compiling, found), peak = isolated(_measure, name, axes, 0.2 if quick else 4.0)
            errors = _relative_errors(axes, found, 10 if quick else _CHECKED)
            rate = found.shape[1] / best
            ours = ours or rate
            rows.append(
                {
                    "": name,
                    "points run": found.shape[1],
                    "points/s": rate,
                    "sweep is faster by": ours / rate,
                    "compile, s": compiling,
                    "peak MB": peak,
                    "NaN": f"{np.isnan(found).any(0).mean():.2%}",
                    "wrong": f"{np.mean(~(errors < WRONG)):.1%}",
                    "worst error": f"{np.nanmax(errors):.0e}",
                }
            )
        report(f"Learning curves at {math.prod(sizes):,} points", rows)
