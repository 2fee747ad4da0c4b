"""Run the jobs of a simulation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.blocks import even_size, map_on_devices
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import RANGES
from dsmjax.model.data.base import Population
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.series import Cut
from dsmjax.simulation.planning.plan import Group, Job
from dsmjax.simulation.planning.request import Request
from dsmjax.simulation.planning.sizes import checked_population

from .trial import Layout, Model, Setting, share

_MOST_OPERATIONS = 2e11  # In one call, which Ctrl-C cannot interrupt: a few seconds on a CPU.
Measure = Callable[[Layout, Population, Model, Stream], tuple[Any, Array]]


def run_job(measure: Measure, request: Request, job: Job, stream: Stream) -> tuple[Any, Array]:
    """`measure` for every setting and seed, along the first two axes, and its status."""
    values = {name: number.values for name, number in request.numbers.items()}
    inputs, seeds = (
        (checked_population(request.data, request.sizes), request.activation, values, request.cut),
        request.seeds,
    )
    run = functools.partial(_run_job, measure, job.layout, job.batch_size, *inputs)
    at_once = job.batch_size * jax.local_device_count()
    most = at_once * max(int(_MOST_OPERATIONS / job.operations), 1)
    if is_traced((inputs, stream)) or len(seeds) * len(job.groups.t) <= most:
        return run(job.groups, stream, seeds)

    size = even_size(len(seeds), most)
    blocks = np.resize(seeds, (-(-len(seeds) // size), size))
    rows = []
    for index in range(len(job.groups.t)):
        group = Group(*(x[index, None] for x in job.groups))
        parts = [jax.device_get(run(group, stream, block)) for block in blocks]
        rows.append(jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, : len(seeds)], *parts))
    return jax.tree.map(lambda *x: jnp.asarray(np.concatenate(x)), *rows)


def run_one_point(measure: Measure, request: Request, stream: Stream) -> tuple[Any, Array]:
    """`measure` for every seed, and its status."""
    if request.sizes.n.ndim:
        raise ValueError(f"each argument must be one number, got shape {request.sizes.n.shape}")
    results, status = run_job(measure, request, request.plan.jobs[0], stream)
    return jax.tree.map(lambda x: x[0], results), status.ravel()


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_job(
    measure: Measure,
    layout: Layout,
    batch_size: int,
    data: Population,
    activation: Standardised,
    values: dict[str, Array],
    cut: Cut,
    groups: Group,
    stream: Stream,
    seeds: Array,
) -> tuple[Any, Array]:
    good = {name: RANGES[name].holds(value) for name, value in values.items()}
    safe = {name: stand_in(good[name], value, 1.0) for name, value in values.items()}

    def run_group(group: Group) -> tuple[Any, Array]:
        t, D, n, m, lams, taus = group
        series = cut.order[t], cut.converged[t]
        setting = Setting(safe["t"][t], D, n, m, *series, safe["lam"][lams], safe["tau"][taus])
        shared = data, share(layout, activation, setting)
        each = functools.partial(measure, layout)
        results, status = map_on_devices(each, shared, stream.child(seeds), batch_size)
        valid = good["t"][t] & good["lam"][lams] & good["tau"][taus]
        inputs = unless(valid, Status.BAD_INPUT)[None, :, None]
        return results, first_failure(data.status, activation.status, inputs, status)

    return jax.lax.map(run_group, groups)
