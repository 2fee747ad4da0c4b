"""Turn a sweep's arguments into checked jobs, and their results into one table."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dsmjax.execution.jobs import Arrays, Job, run_job
from dsmjax.execution.memory import require_memory
from dsmjax.execution.tasks import Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import checked, whole_number
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, describe_failures
from dsmjax.study.io.provenance import (
    describe,
    describe_key,
    differences,
    identity,
    sealed,
    versions,
)
from dsmjax.study.io.table import Table
from dsmjax.theory.learning_curve import curve_task
from dsmjax.theory.scores import SCORES, with_exact_test

from .jobs import AXES, Axes, exact_score_job, outer_product, simulated_axes, simulation_job
from .variables import simulated_score, simulated_sizes, simulated_variables, squeeze

_ERRORS = ("test", "train", "score", "exact_test")
_SPLIT = ("bias", "variance")
_COMPLEXITY = ("psi_n", "psi_n_stable", "floor", "case")


class SweepPlan(NamedTuple):
    """A sweep that has passed every check, and has not started."""

    coords: dict[str, np.ndarray]
    outputs: tuple[str, ...]
    theory: Task
    exact: Job | None  # If E* is wanted, and is not linear.
    simulation: Job | None
    attrs: dict[str, Any]

    def run(self, checkpoint: str | os.PathLike[str] | None, client: Any, progress: bool) -> Table:
        saved = None
        if checkpoint is not None:
            from dsmjax.execution.checkpoint import Checkpoint

            version = {"dsmjax_version": versions()["dsmjax_version"]}
            saved = Checkpoint(
                checkpoint, identity(self.attrs | self.coords | version), differences
            )
        run = functools.partial(run_job, checkpoint=saved, client=client, progress=progress)

        exact = self.exact and run(self.exact)
        values, dims = self._theory(run, exact), tuple(self.coords)
        variables = {name: (dims, values[name]) for name in (*self.outputs, "status")}
        variables["ok"] = dims, values["status"] == 0
        coords = {name: ((name,)[: x.ndim], x) for name, x in self.coords.items()}
        statuses = {"": values["status"]}
        if self.simulation:
            simulated = run(self.simulation)
            axes = simulated_axes(_axes(self.coords), self.attrs["seeds"])
            if exact and "score" in self.outputs:
                simulated |= simulated_score(simulated, exact, self.coords["t"])
            variables |= simulated_variables(simulated, tuple(axes))
            coords["seed"] = ("seed",), axes["seed"]
            coords |= simulated_sizes(coords, self.attrs["sim_d"])
            statuses["in the simulation, "] = simulated["status"]

        failures = [label + text for label, x in statuses.items() if (text := describe_failures(x))]
        attrs = sealed(self.attrs, self.coords) | versions() | {"failures": "; ".join(failures)}
        attrs["failed"] = sum(map(np.count_nonzero, statuses.values()))
        attrs["status_codes"] = ", ".join(f"{code.value}: {code.name}" for code in Status)
        scalars = [name for name, x in self.coords.items() if not x.ndim]
        return Table(coords, {name: squeeze(x, scalars) for name, x in variables.items()}, attrs)

    def _theory(self, run: Callable[[Job], Arrays], exact: Arrays | None) -> Arrays:
        task = self.theory
        if "eps" in self.coords:
            from dsmjax.theory.search.bounds import with_exact

            task = with_exact(task, [exact["test"]], [exact["status"]]) if exact else task
            return run(task.job("complexity"))
        if not exact:
            return run(task.only([*self.outputs, "status"]).job("curve"))
        values = run(task.only(["test", "train", "status"]).job("curve"))
        given = values["test"], values["status"], exact["test"], exact["status"], task.points["t"]
        return values | jax.tree.map(np.array, with_exact_test(*given))


def make_plan(
    data: AbstractData,
    activation: NonlinearityLike,
    numbers: Mapping[str, Any],
    outputs: Sequence[str] | None = None,
    seeds: int | None = None,
    sim_d: int | None = None,
    key: Any = 0,
) -> SweepPlan:
    """Check the arguments of `sweep`, whose axes are the `numbers` that are not None."""
    data, activation = check_data(data), standardise(activation)
    if is_traced((data, activation)):
        raise ValueError("sweep cannot run under jit, vmap or grad; use learning_curve there")
    coords = _coordinates(data, numbers)
    axes = _axes(coords)
    outputs, size = _outputs(data, axes, outputs), math.prod(map(len, axes.values()))
    # A score that is added afterwards is held twice.
    per_point = 2 + 8 * (len(outputs) if data.has_linear_score else 6)
    require_memory(per_point * size, f"a grid of {size:,} points")
    theory = _task_for(axes)(data, activation, **outer_product(axes))
    needs_exact = "eps" in axes or set(outputs) & set(SCORES)
    exact = exact_score_job(data, axes) if needs_exact and not data.has_linear_score else None

    attrs = describe(data, activation) | {"outputs": " ".join(outputs)}
    simulation = None
    if seeds is not None:
        simulation, more = _simulation(data, activation, axes, seeds, sim_d, key)
        attrs |= more
    elif sim_d is not None:
        raise ValueError("sim_d needs seeds, the number of simulations")
    return SweepPlan(coords, outputs, theory, exact, simulation, attrs)


def _axes(coords: Mapping[str, np.ndarray]) -> Axes:
    return {name: x.reshape(-1) for name, x in coords.items()}


def _task_for(axes: Axes) -> Callable[..., Task]:
    """Each is imported when it is needed, which keeps the command line quick."""
    if "eps" in axes:
        from dsmjax.theory.search.complexity import complexity_task

        return complexity_task
    if "tau" in axes:
        from dsmjax.theory.training.curve import training_task

        return training_task
    return curve_task


def _coordinates(data: AbstractData, numbers: Mapping[str, Any]) -> dict[str, np.ndarray]:
    given = {**data.ratios, **{name: x for name, x in numbers.items() if x is not None}}
    if "psi_D" in given and not data.ratios:
        raise ValueError(f"psi_D needs a HiddenManifold, not a {type(data).__name__}")
    coords = {}
    for name in filter(given.__contains__, AXES):
        if is_traced(given[name]):
            raise ValueError(f"{name} is traced, but sweep cannot run under jit, vmap or grad")
        axis = np.array(checked(name, given[name]))
        if axis.ndim > 1 or not axis.size:
            raise ValueError(f"{name} must be a number or a non-empty list, got shape {axis.shape}")
        if not (name in ("m", "d") and axis.ndim == 0 and axis == math.inf):
            coords[name] = axis
    if ("psi_n" in coords) == ("eps" in coords):
        raise ValueError("give either psi_n, for the errors, or eps, for the psi_n that reaches it")
    if "tau" in coords and "eps" in coords:
        raise ValueError("tau cannot be combined with eps: sample complexity is of the ridge fit")
    return coords


def _outputs(
    data: AbstractData, axes: Mapping[str, Any], wanted: Sequence[str] | None
) -> tuple[str, ...]:
    default = allowed = _COMPLEXITY if "eps" in axes else _ERRORS
    if data.has_linear_score and "eps" not in axes:
        allowed += _SPLIT
    if wanted is None:
        return default
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    if not wanted or not set(wanted) <= set(allowed):
        raise ValueError(f"outputs of this sweep must be among {', '.join(allowed)}; got {wanted}")
    return tuple(name for name in allowed if name in wanted)


def _simulation(
    data: AbstractData,
    activation: Standardised,
    axes: dict[str, np.ndarray],
    seeds: int,
    sim_d: int | None,
    key: Any,
) -> tuple[Job, dict[str, Any]]:
    from dsmjax.simulation.simulate import check_simulation

    if "eps" in axes:
        raise ValueError("seeds needs psi_n: the sample complexity is not simulated")
    if sim_d is None and len(axes.get("d", ())) == 1:
        sim_d = axes["d"][0]
    if sim_d is None:
        sim_d, most = data.dimension_range(axes)
        if np.any(sim_d != most):
            raise ValueError("seeds needs sim_d, the dimension at which to simulate")
    seeds, sim_d = whole_number("seeds", seeds), whole_number("sim_d", sim_d)
    grid: dict[str, Any] = outer_product({name: x for name, x in axes.items() if name != "d"})
    at = data.with_ratios({name: grid.pop(name) for name in data.ratios})
    check_simulation(at, activation, d=sim_d, seeds=seeds, **grid)
    job = simulation_job(data, activation, simulated_axes(axes, seeds), {"d": sim_d, "key": key})
    require_memory(75.0 * math.prod(job.shape), f"a grid of {math.prod(job.shape):,} simulations")
    attrs = {"seeds": seeds, "sim_d": sim_d} | describe_key(key)
    if not data.has_linear_score:
        attrs["sim_score_note"] = "simulated test error less the replica E* of d = ∞, over h"
    return job, attrs
