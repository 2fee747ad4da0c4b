"""Measure the figures in docs/simulator.md."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dsmjax as dj
from dsmjax.simulation.equivalence import gaussian_equivalence
from dsmjax.simulation.extrapolation import extrapolate


def precision(activation: str, d: int, psi_p: list[int]) -> None:
    times = np.array([0.001, 0.1, 1.0])

    def errors(key: Any = 0, **options: Any) -> jax.Array:
        at = {"t": times[:, None], "psi_n": 5, "psi_p": psi_p, "lam": 1e-4} | options
        result = dj.simulate(dj.HiddenManifold(0.5), activation, d=d, key=key, seeds=1, **at)
        return jnp.stack([result.test[0], result.train[0]])

    default, double = errors(), jax.jit(errors)(0)  # A traced call is in float64 throughout.
    for name, ratios in (
        ("default against tolerance 1e-7", default / errors(tolerance=1e-7)),
        ("default against float64 throughout", default / double),
        ("float32 against float64 throughout", errors(dtype="float32") / double),
    ):
        worst = ", ".join(f"{error:.0e}" for error in np.abs(ratios - 1).max((0, 2)))
        print(f"{activation}, d = {d}, {name}, t = {times}: {worst}", flush=True)


def rounding_at_random_points(activation: str, count: int = 100) -> None:
    rng = np.random.default_rng(0)
    ranges = (1e-6, 10), (0.02, 10), (1e-10, 1), (0.05, 1)
    t, psi_n, lam, psi_D = (np.exp(rng.uniform(*np.log(ends), count)) for ends in ranges)

    def errors(key: Any) -> jax.Array:
        at = {"d": 64, "seeds": 1, "t": t, "psi_n": psi_n, "psi_p": 10, "lam": lam}
        result = dj.simulate(dj.HiddenManifold(psi_D), activation, key=key, **at)
        return jnp.concatenate([result.test, result.train, result.score])

    changes = np.abs(errors(0) / jax.jit(errors)(0) - 1)
    print(
        f"{activation}, float32 terms at {count} random points: the median change is "
        f"{np.nanmedian(changes):.0e}, and the largest of test, train and score "
        + ", ".join(f"{change:.0e}" for change in np.nanmax(changes, axis=1)),
        flush=True,
    )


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
    for name in ("relu", "tanh", "sign", "identity"):
        rounding_at_random_points(name)
    finite_size("relu")
    finite_size("erf")
    equivalence()
