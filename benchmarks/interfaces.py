"""First and later calls of every interface, each in a fresh process."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from .harness import isolated, report, timed
from .solver import random_axes

_AT = {"t": 0.03, "psi_n": 7.0, "psi_p": 12.0, "lam": 3e-4}
_CURVE = _AT | {"psi_p": np.geomspace(0.1, 1000, 200)}
_BARE = "import jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
_COMMANDS = {
    "--help": "--help",
    "curve": "curve --psi-D 0.3 --t 0.01,0.1 --psi-n 10 --psi-p log:0.1:1000:100",
    "complexity": "complexity --psi-D lin:0.1:1:10 --t 0.1 --psi-p 1000 --eps 0.1",
    "simulate": "simulate --psi-D 0.3 --t 0.1 --psi-n 10 --psi-p log:1:20:10",
    "predict": "predict rows.npy",
    "figures": "figures",
}


def _calls() -> dict[str, Callable[[], Any]]:
    import jax
    import jax.numpy as jnp

    import dsmjax as dj
    from dsmjax.theory.points import prepare

    data, folded = dj.HiddenManifold(0.3), dj.HiddenManifold(0.3, dj.quadratic_fold(0.05))
    spectrum, grid = dj.Gaussian.power_law(1.0, 784), random_axes((10, 10, 20, 50, 10), seed=1)
    jitted = jax.jit(lambda at: dj.learning_curve(data, "relu", **at))
    gradient = jax.jit(jax.grad(lambda at: dj.learning_curve(data, "relu", **at).test))
    at_ridge = lambda lam: dj.learning_curve(data, "relu", **_AT | {"lam": lam}).test  # noqa: E731
    mapped, summed = jax.jit(jax.vmap(at_ridge)), jax.jit(jax.grad(lambda x: at_ridge(x).sum()))
    ridges, lengths = np.geomspace(1e-8, 1, 10**6), itertools.count(2)
    without = lambda name: {n: x for n, x in _AT.items() if n != name}  # noqa: E731

    def swept(activation: Any, **axes: Any) -> Callable[[], Any]:
        return lambda: dj.sweep(data, activation, progress=False, **grid | axes)

    return {
        "learning_curve, 1 point": lambda: dj.learning_curve(data, "relu", **_AT),
        "  under jit": lambda: jitted(_AT),
        "  its input checks alone": lambda: (
            prepare(data, "relu", m=np.inf, d=np.inf, **_AT) and None
        ),
        "  jit(grad)": lambda: gradient(_AT),
        "learning_curve, 200 points": lambda: dj.learning_curve(data, "relu", **_CURVE),
        "  a new length each time": lambda: at_ridge(ridges[: next(lengths)]),
        "  m = 4": lambda: dj.learning_curve(data, "relu", m=4, **_CURVE),
        "  d = 100": lambda: dj.learning_curve(data, "relu", d=100, **_CURVE),
        "  784 eigenvalues": lambda: dj.learning_curve(spectrum, "relu", **_CURVE),
        "  784 eigenvalues, tanh, d = 784": lambda: dj.learning_curve(
            spectrum, "tanh", d=784, **_CURVE
        ),
        "  folded, with the score": lambda: dj.learning_curve(folded, "relu", **_CURVE).score,
        "learning_curve, 10⁶ points": lambda: at_ridge(ridges),
        "  jit(vmap)": lambda: mapped(ridges),
        "  jit(grad) of the sum": lambda: summed(ridges),
        "solve, 200 points": lambda: dj.solve(data, "relu", **_CURVE),
        "sample_complexity, 1 point": lambda: dj.sample_complexity(
            data, "relu", eps=0.1, **without("psi_n")
        ),
        "training_curve, 100 times": lambda: dj.training_curve(
            data, "relu", tau=np.geomspace(0.1, 1e6, 100), **_AT
        ),
        "simulate, d = 100, 8 seeds": lambda: dj.simulate(data, "relu", d=100, key=0, **_AT),
        "sweep, 10⁶ points, relu": swept("relu"),
        "  tanh": swept("tanh"),
        "  own smooth function": swept(lambda x: x * jnp.tanh(jax.nn.softplus(x))),
        "  own kinked function": swept(jax.nn.hard_tanh),
        "  10⁷ points": swept("relu", lam=np.geomspace(1e-8, 1, 100)),
    }


def _names() -> list[str]:
    return list(_calls())


def _time_call(name: str, seconds: float) -> tuple[float, float]:
    import jax

    call = _calls()[name]
    timing = timed(lambda: jax.block_until_ready(call()), seconds)
    return timing.first, timing.best


def _time_command(arguments: list[str], repeats: int) -> dict[str, float]:
    """The first run has an empty compilation cache."""
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        np.save(f"{folder}/rows.npy", rng.normal(size=(2000, 64)) / np.arange(1, 65) ** 0.5)
        # Installed packages have their bytecode, so an editable checkout may keep its own.
        env = {name: x for name, x in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        if arguments[0] == "-m":
            env["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/cache"
        options = {"cwd": folder, "env": env, "check": True, "capture_output": True}
        timing = timed(lambda: subprocess.run([sys.executable, *arguments], **options), 0, repeats)
    return {"first, s": timing.first, "repeated, s": timing.best}


def main(quick: bool) -> None:
    rows = []
    names, _ = isolated(_names)  # A child's peak memory would start at this process's size.
    for name in names[: 3 if quick else None]:
        (first, best), peak = isolated(_time_call, name, 0.1 if quick else 1.5)
        rows.append({"": name, "first, s": first, "repeated, ms": 1e3 * best, "peak MB": peak})
    report("Python calls", rows)

    rows = [{"": "bare JAX and one jitted call"} | _time_command(["-c", _BARE], 1 if quick else 9)]
    for name, line in list(_COMMANDS.items())[: 2 if quick else None]:
        repeats = 9 if name == "curve" and not quick else 1
        rows.append(
            {"": f"dsmjax {name}"} | _time_command(["-m", "dsmjax", *line.split()], repeats)
        )
    report("Commands", rows)
