"""What to expect from a user's own samples, with a simulation on them as the check."""

import os
import warnings
from typing import Any

import numpy as np
import xarray as xr

from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import one_number, whole_number
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.dataset import Dataset
from dsmjax.model.data.gaussian import Gaussian
from dsmjax.numerics.streams import Key
from dsmjax.results import describe_failures, first_failure
from dsmjax.simulation.simulate import simulate
from dsmjax.study.io.datafile import read_exactly
from dsmjax.study.io.provenance import describe, describe_key, versions
from dsmjax.theory.learning_curve import learning_curve
from dsmjax.theory.search.ridge import best_ridge
from dsmjax.theory.training.stopping import best_stopping_time

_DIMS = ("varied", "point")
_POINTS = 25  # On each curve.
_LARGEST_COUNT = 10**12
_LATEST_TIME = 18  # By then the variance of the signal, exp(−2t), is lost in rounding beside 1.


def predict(
    data: Any,
    activation: NonlinearityLike = "relu",
    *,
    t: float = 0.1,
    lam: float = 1e-3,
    n: int | None = None,
    p: int | None = None,
    seeds: int = 3,
    key: Key = 0,
    sim_n: int = 2000,
    sim_p: int = 1000,
) -> xr.Dataset:
    """The errors against samples at `p` features, and against features at `n` samples.

    Args:
        data: a `Dataset`, an array or DataFrame with one sample per row, or the path of a file
            for `read_samples`.
        activation: a name or a JAX function. It is standardised.
        t, lam: the diffusion time, up to 18, and the ridge penalty λ.
        n, p: the counts at which the two curves cross. By default the most that are simulated,
            with at most 8 features per dimension.
        seeds: how many simulations to average. 0 skips them.
        key: a JAX key or an integer.
        sim_n, sim_p: the most samples and features to simulate, which bound the time taken.

    Returns:
        Variables along `varied` ("n" or "p") and `point`; docs/own-data.md lists them. Score
        errors are relative to the Gaussian with the covariance of the data.
    """
    t, lam = float(one_number("t", t)), float(one_number("lam", lam))
    if t > _LATEST_TIME:
        raise ValueError(
            f"t must be at most {_LATEST_TIME}, got {t:g}: t is a time, not a step number, and the "
            "signal is scaled by exp(-t); for a step of a DDPM schedule, t = -log(alpha_bar)/2"
        )
    seeds = whole_number("seeds", seeds, 0)
    sim_n, sim_p = _count("sim_n", sim_n), _count("sim_p", sim_p)
    activation = standardise(activation)
    attrs = {"t": t, "lam": lam, "seeds": seeds} | describe_key(key)
    if isinstance(data, str | os.PathLike):
        attrs["file"], data = os.path.basename(data), read_exactly(data)
    elif isinstance(data, AbstractData) and not isinstance(data, Dataset):
        raise ValueError(f"predict needs real samples; for a {type(data).__name__}, use sweep")
    data = data if isinstance(data, Dataset) else Dataset(data)
    rows, d = len(data.rows), data.d
    if rows < 2 * d:
        warnings.warn(
            f"{rows:,} rows estimate a covariance in {d:,} dimensions poorly, so the theory "
            "will be far off; check that each row is one sample",
            stacklevel=2,
        )

    held_out = min(-(-rows // 5), 1000)
    sim_n = min(sim_n, int(data.most_training(held_out)))
    n = (sim_n or rows) if n is None else _count("n", n)
    p = min(sim_p, 8 * d) if p is None else _count("p", p)
    samples = _around(n, min(n, d) / 8, 8 * max(n, rows))
    features = _around(p, min(p, d) / 8, 8 * max(n, p))
    ns, ps = np.stack([samples, np.full(_POINTS, n)]), np.stack([np.full(_POINTS, p), features])

    values, status = _theory(data, activation, t, lam, ns, ps)
    # Every third point, in step with the crossing.
    crossing = np.array([[samples.searchsorted(n)], [features.searchsorted(p)]])
    chosen = ((np.arange(_POINTS) - crossing) % 3 == 0) & (ns <= sim_n) & (ps <= sim_p)
    if seeds and chosen.any():
        options = {"t": t, "lam": lam, "seeds": seeds, "key": key, "test_samples": held_out}
        simulated, failures = _simulation(data, activation, ns, ps, chosen, options)
        values, status = values | simulated, first_failure(status, failures)
        for limit in ("", "_limit"):
            values[f"gap{limit}"] = values[f"test{limit}"] / values["sim_test_mean"] - 1
    elif seeds:
        remedy = f"set n to at most {sim_n:,} and p to at most {sim_p:,}"
        remedy = remedy if sim_n else "most rows are copies of one, so remove the repeated rows"
        warnings.warn(f"nothing was simulated; {remedy}", stacklevel=2)

    failed = {"failed": int(np.count_nonzero(status)), "failures": describe_failures(status)}
    if failed["failed"]:
        warnings.warn(failed["failures"], stacklevel=2)
    coords = {"n": ns, "p": ps, "psi_n": ns / d, "psi_p": ps / d}
    return xr.Dataset(
        {name: (_DIMS, np.asarray(x)) for name, x in (values | {"status": status}).items()},
        {"varied": ["n", "p"]} | {name: (_DIMS, x) for name, x in coords.items()},
        describe(data, activation) | attrs | {"fixed_n": n, "fixed_p": p} | failed | versions(),
    )


def _count(name: str, value: Any) -> int:
    if (count := whole_number(name, value)) > _LARGEST_COUNT:
        raise ValueError(f"{name} must be at most {_LARGEST_COUNT:.0e}, got {value}")
    return count


def _around(count: int, low: float, high: float) -> np.ndarray:
    """Distinct whole numbers, evenly spaced in the logarithm, one of which is `count`."""
    steps = np.arange(_POINTS)
    counts = np.geomspace(max(low, 1), high, _POINTS).round().astype(np.int64)
    counts = np.maximum.accumulate(counts - steps) + steps
    counts[abs(counts - count).argmin()] = count
    return counts


def _theory(
    data: Dataset, activation: Standardised, t: float, lam: float, n: np.ndarray, p: np.ndarray
) -> tuple[dict[str, Any], Any]:
    # Merged, because a table wider than it is long has mostly zero eigenvalues.
    model = Gaussian(*np.unique(data.eigenvalues, return_counts=True)), activation
    at = {"t": t, "psi_n": n / data.d, "psi_p": p / data.d}
    curves = learning_curve(*model, **at, lam=lam, d=np.reshape([data.d, np.inf], (2, 1, 1)))
    ridge = best_ridge(*model, **at, d=data.d)
    stop = best_stopping_time(*model, **at, lam=lam)
    values = {
        name + suffix: np.asarray(getattr(curves, name))[i]
        for i, suffix in enumerate(("", "_limit"))
        for name in ("test", "train", "score")
    }
    values |= {"best_lam": ridge.lam, "best_lam_test": ridge.test, "best_lam_score": ridge.score}
    values |= {"best_tau": stop.tau, "best_tau_test": stop.test, "best_tau_score": stop.score}
    return values, first_failure(*np.asarray(curves.status), ridge.status, stop.status)


def _simulation(
    data: Dataset,
    activation: Standardised,
    n: np.ndarray,
    p: np.ndarray,
    chosen: np.ndarray,
    options: dict[str, Any],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The simulated errors at the `chosen` points and NaN elsewhere, and their status."""
    # A whole grid costs little more than its two lines, and compiles once instead of twice.
    (ns, row), (ps, column) = (np.unique(x[chosen], return_inverse=True) for x in (n, p))
    result = simulate(data, activation, psi_n=ns[:, None] / data.d, psi_p=ps / data.d, **options)

    def placed(grid: Any, elsewhere: Any) -> np.ndarray:
        everywhere = np.full(chosen.shape, elsewhere)
        everywhere[chosen] = np.asarray(grid)[row, column]
        return everywhere

    values = {
        f"sim_{name}_{part}": placed(grid, np.nan)
        for part in ("mean", "stderr")
        for name, grid in getattr(result, part)._asdict().items()
    }
    return values, placed(np.asarray(result.status).max(0), 0)


def describe_setting(result: xr.Dataset) -> str:
    """One line on what was predicted."""
    rows, d = result.attrs["rows_shape"]
    source = f"{result.attrs['file']}: " if "file" in result.attrs else ""
    activation = result.attrs["activation"] + " (raw scale)" * bool(result.attrs["raw_scale"])
    numbers = f"t = {result.attrs['t']:g}, λ = {result.attrs['lam']:g}"
    return f"{source}{rows:,} rows, d = {d:,}, {activation}, {numbers}"


def describe_gap(result: xr.Dataset) -> str:
    """One line on how far to trust the prediction."""
    if "gap" not in result or result["gap"].isnull().all():
        return "Not checked by a simulation."
    finite, limit = (
        f"median {float(gap.median()):.1%}, at most {float(gap.max()):.1%}"
        for gap in (abs(result["gap"]), abs(result["gap_limit"]))
    )
    return f"Gap to the simulated test error: finite size {finite}; limit {limit}."
