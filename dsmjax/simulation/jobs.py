"""Run the jobs of a simulation."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Int, PyTree

from dsmjax.execution.blocks import even_size, map_batches
from dsmjax.execution.placement import share_out
from dsmjax.execution.progress import with_progress
from dsmjax.model.checks import RANGES
from dsmjax.model.data.sources import AbstractSource
from dsmjax.numerics.flags import stand_in
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.smoothing import Smoother
from dsmjax.simulation.planning.plan import TrialSet
from dsmjax.simulation.planning.request import Request, TrialInputs

from .draws import seed_streams
from .trial import Experiment, Trial, TrialSpec

_MOST_OPERATIONS = 2e11  # In one call, which Ctrl-C cannot interrupt: a few seconds on a CPU.
Measured = tuple[PyTree[Array], Int[Array, "... ridges sizes"]]  # With their status.
Measure = Callable[[Trial, AbstractSource], Measured]


def run_jobs(measure: Measure, request: Request, progress: bool = False) -> list[Measured]:
    """For each job, `measure` of every experiment and seed, along the first two axes."""
    jobs, seeds, inputs = request.jobs, request.seeds, request.inputs
    if request.is_traced:
        return [
            _run_traced(measure, job.spec, job.batch_size, inputs, job.experiments, seeds)
            for job in jobs
        ]
    parts = with_progress(
        ((i, part) for i, job in enumerate(jobs) for part in _run_in_parts(measure, request, job)),
        total=len(seeds) * sum(len(job.experiments.t) for job in jobs),
        name="simulation",
        unit="seeds",
        size=lambda part: len(part[1][1]),
        show=progress,
        at_once=max(job.operations for job in jobs) > 2 * _MOST_OPERATIONS,
    )

    def gather(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts).reshape(-1, len(seeds), *parts[0].shape[1:])

    results = [
        jax.tree.map(gather, *(part for _, part in of_job))
        for _, of_job in itertools.groupby(parts, lambda part: part[0])
    ]
    return jax.device_put(results, request.placement.sharding)


def run_one_point(measure: Measure, request: Request) -> Measured:
    """`measure` for every seed."""
    if request.sizes.n.ndim:
        raise ValueError(f"each argument must be one number, got shape {request.sizes.n.shape}")
    [(results, status)] = run_jobs(measure, request)
    return jax.tree.map(lambda x: x[0], results), status.ravel()


def _run_in_parts(measure: Measure, request: Request, job: TrialSet) -> Iterator[Measured]:
    """Each experiment in turn, a few seeds at a time."""
    seeds, placement, devices = request.seeds, request.placement, len(request.placement.devices)
    most = job.batch_size * max(int(_MOST_OPERATIONS / job.operations / job.batch_size), 1)
    size = devices * even_size(-(-len(seeds) // devices), most)

    def run(spec: TrialSpec, *arguments: Any) -> Measured:
        compiled = functools.partial(_run_seeds, measure, spec, job.batch_size)
        return placement.run(compiled, request.inputs, *arguments)

    for experiment in map(Experiment._make, zip(*job.experiments, strict=True)):
        spec = job.spec
        smoother = placement.run(spec.smoother, request.inputs.activation, experiment.t)
        for start in range(0, len(seeds), size):
            block = seeds[start : start + size]
            part = run(spec, experiment, smoother, np.resize(block, size))
            if part[1].any() and spec != spec.in_one_precision:  # It may be the fault of float32.
                spec = spec.in_one_precision
                part = run(spec, experiment, smoother, np.resize(block, size))
            yield jax.tree.map(operator.itemgetter(slice(len(block))), part)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_traced(
    measure: Measure,
    spec: TrialSpec,
    batch_size: int,
    inputs: TrialInputs,
    experiments: Experiment,
    seeds: Int[Array, " seeds"],
) -> Measured:
    def run(experiment: Experiment) -> Measured:
        numbers = {name: getattr(experiment, name) for name in ("t", "lam", "tau")}
        good = {name: RANGES[name].holds(value) for name, value in numbers.items()}
        safe = experiment._replace(**{k: stand_in(good[k], numbers[k], 1.0) for k in numbers})
        smoother = spec.smoother(inputs.activation, safe.t)
        results, status = _run_seeds(measure, spec, batch_size, inputs, safe, smoother, seeds)
        valid = unless(good["t"] & good["lam"] & good["tau"], Status.BAD_INPUT)[None, :, None]
        return results, first_failure(valid, status)

    return jax.lax.map(run, experiments)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_seeds(
    measure: Measure,
    spec: TrialSpec,
    batch_size: int,
    inputs: TrialInputs,
    experiment: Experiment,
    smoother: Smoother | None,
    seeds: Int[Array, " seeds"],
) -> Measured:
    def run(shared: Any, seed: Int[Array, ""]) -> Measured:
        (population, activation, stream), experiment, smoother = shared
        streams = seed_streams(stream.child(seed), spec.d)
        source = population.source(streams.data, spec.d, experiment.D)
        W = streams.features.normal_matrix(spec.sizes[-1], spec.d) / np.sqrt(spec.d)
        trial = Trial(spec, experiment, activation, smoother, source.at, W, streams.noise)
        results, status = measure(trial, source)
        return results, first_failure(population.status, activation.status, status)

    def on_one_device(shared: Any, seeds: Int[Array, " seeds"]) -> Measured:
        return map_batches(functools.partial(run, shared), seeds, batch_size)

    return share_out(on_one_device, (inputs, experiment, smoother), seeds)
