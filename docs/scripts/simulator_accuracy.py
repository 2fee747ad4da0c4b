"""Measure the figures in docs/simulator.md."""

import numpy as np

import dsmjax as dj
from dsmjax.simulation.equivalence import gaussian_equivalence
from dsmjax.simulation.extrapolation import extrapolate


def precision(activation: str, d: int, psi_p: list[int]) -> None:
    times = np.array([0.001, 0.1, 1.0])

    def errors(**options: object) -> np.ndarray:
        at = {"t": times[:, None], "psi_n": 5, "psi_p": psi_p, "lam": 1e-4} | options
        result = dj.simulate(dj.HiddenManifold(0.5), activation, d=d, key=0, seeds=1, **at)
        return np.array([result.test[0], result.train[0]])

    exact, default, single = errors(tolerance=1e-7), errors(), errors(dtype="float32")
    for name, ratios in (("default", default / exact), ("float32", single / default)):
        worst = ", ".join(f"{error:.0e}" for error in np.abs(ratios - 1).max((0, 2)))
        print(f"{activation}, d = {d}, {name}, t = {times}: {worst}", flush=True)


def finite_size(activation: str) -> None:
    data, at = dj.HiddenManifold(0.25), {"t": 0.1, "psi_n": 4, "psi_p": 10, "lam": 1e-3}
    runs = [dj.simulate(data, activation, d=d, key=0, **at) for d in (48, 100, 200)]
    for run in runs:
        theory = dj.learning_curve(data, activation, d=run.d, **at).test
        simulated = f"{run.mean.test:.3f} ± {run.stderr.test:.3f}"
        print(f"{activation}, d = {run.d}: {simulated}, finite-size theory {theory:.3f}")
    limit, theory = extrapolate(runs), dj.learning_curve(data, activation, **at).test
    print(f"extrapolated {limit.value.test:.3f} ± {limit.error.test:.3f}, limit {theory:.3f}")


def equivalence() -> None:
    data = dj.HiddenManifold(0.5, dj.quadratic_fold(0.05))
    for d in (32, 64, 128, 256):
        result = gaussian_equivalence(data, "relu", d=d, key=0, t=0.1)
        gap, size = result.squared_gap.mean() ** 0.5, result.squared_size.mean() ** 0.5
        print(f"d = {d}: root mean square of the gap {gap:.4f}, of an entry {size:.3f}", flush=True)


if __name__ == "__main__":
    precision("relu", 100, [2, 5, 12])
    precision("tanh", 100, [2, 5, 12])
    precision("relu", 30, [2, 5, 30])
    finite_size("relu")
    finite_size("erf")
    equivalence()
