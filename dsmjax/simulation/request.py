"""Check the arguments of a simulation, and run its jobs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.catalogue import NonlinearityLike, nonlinearity
from ..model.checks import RANGES, check, whole_number
from ..model.data import AbstractData, check_data
from ..model.nonlinearity import Nonlinearity
from ..numerics.blocks import map_on_devices
from ..numerics.status import Status, first_failure, stand_in, unless
from ..numerics.streams import Stream
from .plan import Group, Job, Levels, Options, Plan, levels, make_plan
from .series import TOLERANCE, Cut, check_tolerance, choose_cut
from .sizes import Seeds, Sizes, find_sizes, seed_indices
from .trial import Layout, Model, Setting, share

Measure = Callable[[Layout, AbstractData, Model, Stream], tuple[Any, Array]]


class Request(NamedTuple):
    data: AbstractData
    activation: Nonlinearity
    sizes: Sizes
    numbers: dict[str, Levels]  # t, lam and tau
    seeds: np.ndarray
    cut: Cut
    plan: Plan


def make_request(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None,
    seeds: Seeds,
    test_samples: int | None = None,
    tolerance: float = TOLERANCE,
    dtype: Any = "float64",
    batch_size: int | None = None,
    tau: Any = None,
    **numbers: Any,
) -> Request:
    data, activation = check_data(data), nonlinearity(activation)
    arrays = check(**numbers, tau=np.inf if tau is None else tau, **data.ratios)
    sizes, indices = find_sizes(data, d, arrays, test_samples), seed_indices(seeds)
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    options = Options(check_tolerance(tolerance), *_check_dtype(dtype), batch_size)
    by_name = {name: levels(arrays[name], sizes.n.shape) for name in ("t", "lam", "tau")}
    cut = choose_cut(activation, by_name["t"].values, sizes.d, options.tolerance)
    plan = make_plan(activation, sizes, by_name, cut, len(indices), options)
    return Request(data, activation, sizes, by_name, indices, cut, plan)


def _check_dtype(dtype: Any) -> tuple[np.dtype, bool]:
    """The type of U, and whether its small terms may be in float32."""
    if isinstance(dtype, str) and dtype == "mixed":
        return np.dtype(np.float64), True
    for allowed in (np.float64, np.float32):
        if dtype in (allowed, allowed.__name__, getattr(jnp, allowed.__name__)):
            return np.dtype(allowed), False
    raise ValueError(f"dtype must be float64, float32 or mixed, got {dtype!r:.60}")


def run_job(measure: Measure, request: Request, job: Job, stream: Stream) -> tuple[Any, Array]:
    """`measure` for every setting and seed, along the first two axes, and its status."""
    values = {name: number.values for name, number in request.numbers.items()}
    inputs = request.data, request.activation, values, request.cut, job.groups
    return _run_job(measure, job.layout, job.batch_size, *inputs, stream, request.seeds)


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
    data: AbstractData,
    activation: Nonlinearity,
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
