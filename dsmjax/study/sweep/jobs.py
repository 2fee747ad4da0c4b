"""The jobs of a sweep that call a public function on each chunk."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dsmjax.execution.jobs import Chunk, Job
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.data.base import AbstractData

Axes = dict[str, np.ndarray]

AXES = ("t", "psi_D", "psi_n", "psi_p", "lam", "m", "d", "tau", "eps")
_SHARED_BY_A_SEED = ("psi_p", "lam", "tau")  # One factorisation serves all of these.
_EXACT_SCORES_AT_ONCE = 128
_SEEDS_PER_DEVICE = 8


def outer_product(axes: Mapping[str, np.ndarray]) -> Axes:
    """Each axis along a dimension of its own."""
    return {
        name: x.reshape((1,) * i + (-1,) + (1,) * (len(axes) - 1 - i))
        for i, (name, x) in enumerate(axes.items())
    }


def exact_score_job(data: AbstractData, axes: Axes) -> Job:
    """E* once for each t and ψ_D. Along the other axes its shape is 1."""
    grid = {name: x for name, x in outer_product(axes).items() if name in ("t", *data.ratios)}
    shape = np.broadcast_shapes(*(x.shape for x in grid.values()))
    compute = functools.partial(_exact_score, data, grid)
    return Job("exact score", shape, _EXACT_SCORES_AT_ONCE, compute, uses_all_cores=True)


def _exact_score(data: AbstractData, grid: Axes, chunk: Chunk) -> dict[str, Any]:
    numbers = {name: chunk.part_of(x) for name, x in grid.items()}
    exact = data.with_ratios(numbers).exact_score(numbers["t"])
    return {"test": np.ravel(exact.test), "status": np.ravel(exact.status)}


def simulated_axes(axes: Axes, seeds: int) -> Axes:
    """In the order in which they are computed: a chunk is a few seeds of one whole curve."""
    curve = {name: x for name, x in axes.items() if name in _SHARED_BY_A_SEED}
    outer = {name: x for name, x in axes.items() if name not in (*curve, "d")}
    return outer | {"seed": np.arange(seeds)} | curve


def simulation_job(
    data: AbstractData, activation: Standardised, axes: Axes, options: Mapping[str, Any]
) -> Job:
    """Over `simulated_axes`."""
    curve = math.prod(len(x) for name, x in axes.items() if name in _SHARED_BY_A_SEED)
    seeds = min(len(axes["seed"]), _SEEDS_PER_DEVICE * jax.local_device_count())
    compute = functools.partial(_simulate, data, activation, axes, options)
    shape = tuple(map(len, axes.values()))
    return Job("simulation", shape, seeds * curve, compute, uses_all_cores=True)


def _simulate(
    data: AbstractData,
    activation: Standardised,
    axes: Axes,
    options: Mapping[str, Any],
    chunk: Chunk,
) -> dict[str, Any]:
    from dsmjax.simulation.simulate import simulate

    sides = {name: x[side] for (name, x), side in zip(axes.items(), chunk.box, strict=True)}
    seeds = sides.pop("seed").tolist()
    numbers = {name: x[0] for name, x in sides.items()}
    numbers |= outer_product({name: x for name, x in sides.items() if name in _SHARED_BY_A_SEED})
    at = data.with_ratios({name: numbers.pop(name) for name in data.ratios})
    result = simulate(at, activation, seeds=seeds, progress=False, **options, **numbers)
    values = {name: getattr(result, name) for name in ("test", "train", "score", "status")}
    return {name: np.ravel(x) for name, x in values.items() if x is not None}
