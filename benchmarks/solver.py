"""Learning curves at random points of the supported range: each interface against each peer."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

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
SCATTERED = [10**3, 10**6]
INTERFACES = ("jit", "plain call", "sweep", "sweep, four outputs")
GRADIENTS = ("jit(grad)", "jit(vmap(grad))")
PEERS = {"Numba": "numba_loop", "optimistix": "optimistix_newton", "SciPy": "scipy_root"}
WRONG = 1e-6  # Relative error of the test or the train error.
_CHECKED = 200  # Points per case that are compared with 80-digit values.
_MOST_FOR_SCIPY = 10_000  # It would take a minute for 10⁶ points.

Numbers = dict[str, np.ndarray]


def _log_uniform(sizes: tuple[int, ...], seed: int = 2603) -> Numbers:
    rng = np.random.default_rng(seed)
    return {
        name: np.exp(rng.uniform(*np.log(ends), size))
        for (name, ends), size in zip(RANGES.items(), sizes, strict=True)
    }


def random_axes(sizes: tuple[int, ...], seed: int = 2603) -> Numbers:
    return {name: np.sort(axis) for name, axis in _log_uniform(sizes, seed).items()}


class Sample(NamedTuple):
    """The points of an outer product of `numbers`, or of their rows."""

    numbers: Numbers
    is_grid: bool

    @property
    def size(self) -> int:
        return (
            math.prod(map(len, self.numbers.values())) if self.is_grid else len(self.numbers["t"])
        )

    def broadcastable(self) -> Numbers:
        arrays = self.numbers.values()
        return dict(zip(self.numbers, np.ix_(*arrays) if self.is_grid else arrays, strict=True))

    def at(self, indices: np.ndarray) -> "Sample":
        arrays = np.broadcast_arrays(*self.broadcastable().values())
        return Sample(
            dict(zip(self.numbers, (x.flat[indices] for x in arrays), strict=True)), False
        )

    def shuffled_indices(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.size)


class Measurement(NamedTuple):
    rate: float  # Points per second.
    compile: float
    nan_share: float
    checked: np.ndarray  # The values at the first of the shuffled indices.


def _contender(name: str) -> Callable[[Sample], Any]:
    """A function to the test and the train errors, or to the gradient of the test error."""
    if name in PEERS:
        peer = importlib.import_module(f".peers.{PEERS[name]}", __package__)
        return lambda x: (peer.grid_errors if x.is_grid else peer.scattered_errors)(x.numbers)

    import jax
    import jax.numpy as jnp

    import dsmjax as dj

    def errors(numbers: Any) -> Any:
        numbers = dict(numbers)
        curve = dj.learning_curve(dj.HiddenManifold(numbers.pop("psi_D")), "relu", **numbers)
        return curve.test, curve.train

    gradient = jax.grad(lambda numbers: errors(numbers)[0].sum())

    def each_gradient(numbers: Any) -> Any:
        columns = map(jnp.ravel, jnp.broadcast_arrays(*numbers.values()))
        return jax.vmap(gradient)(dict(zip(numbers, columns, strict=True)))

    def by_sweep(x: Sample) -> Any:
        outputs = ["test", "train"] if name == "sweep" else None  # The peers compute only these.
        data = dj.HiddenManifold(1.0)
        result = dj.sweep(data, "relu", outputs=outputs, progress=False, **x.numbers)
        return result.test.values, result.train.values

    _ = dj.learning_curve  # No contender's imports are timed.
    if name.startswith("sweep"):
        _ = dj.sweep, importlib.import_module("xarray")
        return by_sweep
    traced = {"jit": errors, "jit(grad)": gradient, "jit(vmap(grad))": each_gradient}
    call = jax.jit(traced[name]) if name in traced else errors
    return lambda x: jax.device_get(call(x.broadcastable()))


def _samples(quick: bool) -> dict[str, Sample]:
    grids, counts = (GRIDS[1:2], SCATTERED[:1]) if quick else (GRIDS, SCATTERED)
    samples = [Sample(random_axes(sizes), True) for sizes in grids]
    samples += [Sample(_log_uniform((count,) * len(RANGES)), False) for count in counts]
    return {
        f"{x.size:,} {'on a grid' if x.is_grid else 'scattered'}" if x.size > 1 else "1 point": x
        for x in sorted(samples, key=lambda x: x.size)
    }


def _measure(name: str, quick: bool) -> dict[str, Measurement]:
    contender, measurements = _contender(name), {}
    for case, sample in _samples(quick).items():
        if name.startswith("sweep") and not sample.is_grid:
            continue
        order = sample.shuffled_indices()
        if name == "SciPy" and sample.size > _MOST_FOR_SCIPY:
            sample, order = sample.at(order[:_MOST_FOR_SCIPY]), np.arange(_MOST_FOR_SCIPY)
        timing = timed(functools.partial(contender, sample), 0.1 if quick else 1.0)
        if name in GRADIENTS:
            values = np.concatenate([x.ravel() for x in timing.result.values()])[None]
            checked = values[:, :0]
        else:
            values = np.reshape(timing.result, (2, -1))
            checked = values[:, order[: 10 if quick else _CHECKED]]
        nan_share = np.isnan(values).any(0).mean()
        rate = sample.size / timing.best
        measurements[case] = Measurement(rate, timing.compile, nan_share, checked)
    return measurements


def _exact(sample: Sample, count: int) -> np.ndarray:
    from tests import oracle

    def errors(psi_D: float, **numbers: float) -> Any:
        return oracle.errors(oracle.manifold(psi_D), oracle.relu_kernel(), **numbers)[:2]

    columns = sample.at(sample.shuffled_indices()[:count]).numbers
    points = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return np.array([errors(**point) for point in points], float).T


def _quality(found: dict[str, Measurement], exact: dict[str, np.ndarray]) -> dict[str, Any]:
    errors = [
        abs(x.checked / exact[case] - 1).max(0) for case, x in found.items() if x.checked.size
    ]
    errors = np.concatenate(errors) if errors else None
    return {
        "compile, s": max(x.compile for x in found.values()),
        "NaN": f"{max(x.nan_share for x in found.values()):.2%}",
        "wrong": "" if errors is None else f"{np.mean(~(errors < WRONG)):.1%}",
        "worst error": "" if errors is None else f"{np.nanmax(errors):.0e}",
    }


def main(quick: bool) -> None:
    samples, found, peaks = _samples(quick), {}, {}
    for name in (*INTERFACES, *PEERS, *GRADIENTS):
        found[name], peaks[name] = isolated(_measure, name, quick)
    exact = {case: _exact(x, 10 if quick else _CHECKED) for case, x in samples.items()}

    def rates(name: str, peer: str | None = None) -> dict[str, Any]:
        return dict.fromkeys(samples, "") | {
            case: x.rate / (found[peer][case].rate if peer else 1)
            for case, x in found[name].items()
        }

    report("Learning curves: points per second", [{"": name} | rates(name) for name in found])
    report(
        "How many times faster dsmjax is",
        [{"than": peer, "by": name} | rates(name, peer) for peer in PEERS for name in INTERFACES],
    )
    report(
        "Over all those points",
        [{"": name, "peak MB": peaks[name]} | _quality(found[name], exact) for name in found],
    )
