"""The stages of a sweep that call a public function, a chunk of points at a time."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.manifold import HiddenManifold

from .grid import Chunk, Stage

_WIDTH = 124
_SEEDS_PER_DEVICE = 8


def with_psi_D(data: AbstractData, psi_D: Any) -> AbstractData:
    return HiddenManifold(psi_D, data.fold) if isinstance(data, HiddenManifold) else data


def pointwise_stage(
    name: str,
    function: Callable[..., Any],
    data: AbstractData,
    axes: dict[str, np.ndarray],
    variables: Mapping[str, Any],
) -> Stage:
    """The `variables` of `function(data, **numbers)`. Chunks are padded, to compile only once."""
    variables = {**variables, "status": np.int8}
    compute = functools.partial(_call, function, data, tuple(variables))
    return Stage(name, axes, variables, _WIDTH, compute)


def _call(
    function: Callable[..., Any], data: AbstractData, variables: Sequence[str], chunk: Chunk
) -> dict[str, Any]:
    numbers = {name: chunk.fill(name, np.empty(_WIDTH)) for name in chunk.axes}
    result = function(with_psi_D(data, numbers.pop("psi_D", None)), **numbers)
    return {name: getattr(result, name) for name in variables}


def simulation_stage(
    data: AbstractData,
    activation: Standardised,
    axes: dict[str, np.ndarray],
    seeds: int,
    options: Mapping[str, Any],
) -> Stage:
    """Each chunk is a few seeds of every ψp, λ and τ, which share their factorisations."""

    outer = {name: axes[name] for name in ("t", "psi_D", "psi_n", "m") if name in axes}
    inner = {name: axes[name] for name in ("psi_p", "lam", "tau") if name in axes}
    curve = math.prod(map(len, inner.values()))
    names = ("test", "train") if not data.has_linear_score else ("test", "train", "score")
    variables = dict.fromkeys(names, np.float64) | {"status": np.int8}
    return Stage(
        "simulation",
        outer | {"seed": np.arange(seeds)} | inner,
        variables,
        width=curve * _SEEDS_PER_DEVICE * jax.local_device_count(),
        compute=functools.partial(_simulate, data, activation, tuple(variables), options),
        row=curve * seeds,
        uses_all_cores=True,
    )


def _simulate(
    data: AbstractData,
    activation: Standardised,
    variables: Sequence[str],
    options: Mapping[str, Any],
    chunk: Chunk,
) -> dict[str, Any]:
    from dsmjax.simulation.simulate import simulate

    names = list(chunk.axes)
    outer, inner = names[: names.index("seed")], names[names.index("seed") + 1 :]
    numbers = {name: chunk.runs(name, 1)[0] for name in outer}
    numbers |= dict(zip(inner, np.ix_(*(chunk.axes[name] for name in inner)), strict=True))
    seeds = chunk.runs("seed", chunk.size).tolist()
    data = with_psi_D(data, numbers.pop("psi_D", None))
    result = simulate(data, activation, seeds=seeds, progress=False, **options, **numbers)
    return {name: np.ravel(getattr(result, name)) for name in variables}
