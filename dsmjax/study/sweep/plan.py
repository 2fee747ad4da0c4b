"""Turn a sweep's arguments into checked stages, and their results into one table."""

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsmjax.execution.memory import require_memory
from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import checked, whole_number
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, describe_failures
from dsmjax.study.io.provenance import describe, describe_key, identity, sealed, versions
from dsmjax.study.io.table import Table
from dsmjax.theory.core.points import prepare
from dsmjax.theory.exact_score import exact_score

from .curve_stage import curve_stage
from .grid import AXES, Stage
from .runner import run_stage
from .stages import pointwise_stage, simulation_stage, with_psi_D
from .variables import add_score, simulated_sizes, simulated_variables, squeeze

_ERRORS = ("test", "train", "score", "exact_test")
_SPLIT = ("bias", "variance")
_COMPLEXITY = {"psi_n": float, "psi_n_stable": float, "floor": float, "case": np.int8}


class Plan(NamedTuple):
    """A sweep that has passed every check, and has not started."""

    coords: dict[str, np.ndarray]
    outputs: tuple[str, ...]
    theory: Stage
    exact: Stage | None  # E* once per (t, ψ_D), where `theory` does not include it.
    simulation: Stage | None
    attrs: dict[str, Any]

    def run(self, checkpoint: str | os.PathLike[str] | None, client: Any, progress: bool) -> Table:
        saved = None
        if checkpoint is not None:
            from .checkpoint import Checkpoint

            version = {"dsmjax_version": versions()["dsmjax_version"]}
            saved = Checkpoint(checkpoint, identity(self.attrs | self.coords | version))
        run = functools.partial(run_stage, checkpoint=saved, client=client, progress=progress)

        values, exact = run(self.theory), self.exact and run(self.exact)
        if exact:
            add_score(values, exact, self.coords["t"], self.outputs)
        dims = tuple(self.theory.axes)
        variables = {name: (dims, values[name]) for name in (*self.outputs, "status")}
        variables["ok"] = dims, values["status"] == 0
        coords = {name: ((name,)[: x.ndim], x) for name, x in self.coords.items()}
        statuses = {"": values["status"]}
        if self.simulation:
            simulated = run(self.simulation)
            if exact and "score" in self.outputs and "score" not in simulated:
                add_score(simulated, exact, self.coords["t"], ["score"], least=-math.inf)
            variables |= simulated_variables(simulated, tuple(self.simulation.axes))
            coords["seed"] = ("seed",), self.simulation.axes["seed"]
            coords |= simulated_sizes(coords, self.attrs["sim_d"])
            statuses["in the simulation, "] = simulated["status"]

        failures = [label + text for label, x in statuses.items() if (text := describe_failures(x))]
        attrs = sealed(self.attrs, self.coords) | versions() | {"failures": "; ".join(failures)}
        attrs["failed"] = sum(map(np.count_nonzero, statuses.values()))
        attrs["status_codes"] = ", ".join(f"{code.value}: {code.name}" for code in Status)
        scalars = [name for name, x in self.coords.items() if not x.ndim]
        return Table(coords, {name: squeeze(x, scalars) for name, x in variables.items()}, attrs)


def make_plan(
    data: AbstractData,
    activation: NonlinearityLike,
    numbers: Mapping[str, Any],
    outputs: Sequence[str] | None = None,
    seeds: int | None = None,
    sim_d: int | None = None,
    key: Any = 0,
) -> Plan:
    """Check the arguments of `sweep`, whose axes are the `numbers` that are not None."""
    data, activation = check_data(data), standardise(activation)
    if is_traced((data, activation)):
        raise ValueError("sweep cannot run under jit, vmap or grad; use learning_curve there")
    coords = _coordinates(data, numbers)
    axes = {name: np.atleast_1d(x) for name, x in coords.items()}
    first = {name: x[0] for name, x in axes.items()}
    data = with_psi_D(data, first.pop("psi_D", None))
    model, _ = prepare(data, activation, **first | {"d": axes.get("d", math.inf)})
    outputs = _outputs(data, axes, outputs)

    if "eps" in axes:
        from dsmjax.theory.search.complexity import sample_complexity

        function = functools.partial(sample_complexity, activation=activation)
        theory = pointwise_stage("complexity", function, data, axes, _COMPLEXITY)
    elif "tau" in axes:
        from dsmjax.theory.training.curve import training_curve

        function = functools.partial(training_curve, activation=activation)
        theory = pointwise_stage("training", function, data, axes, {"test": float, "train": float})
    else:
        theory = curve_stage(
            model, axes, ("test", "train") if not data.has_linear_score else outputs
        )
    exact = None
    if not set(outputs) <= set(theory.variables):
        outer = {name: axes[name] for name in ("t", "psi_D") if name in axes}
        exact = pointwise_stage("exact score", exact_score, data, outer, {"test": float})

    attrs = describe(data, activation) | {"outputs": " ".join(outputs)}
    simulation = None
    if seeds is not None:
        simulation, more = _simulation(data, activation, axes, seeds, sim_d, key)
        attrs |= more
    elif sim_d is not None:
        raise ValueError("sim_d needs seeds, the number of simulations")
    # Beside the stages' variables come `ok`, and a score or the statistics of each.
    size = (
        theory.bytes
        + theory.size * (10 if exact else 2)
        + 3 * (simulation.bytes if simulation else 0)
    )
    require_memory(size, f"a grid of {theory.size:,} points")
    return Plan(coords, outputs, theory, exact, simulation, attrs)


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
    if "tau" in coords and (other := next((n for n in ("m", "d", "eps") if n in coords), None)):
        raise ValueError(f"tau cannot be combined with {other}: that theory was not derived")
    return coords


def _outputs(
    data: AbstractData, axes: Mapping[str, Any], wanted: Sequence[str] | None
) -> tuple[str, ...]:
    default = allowed = tuple(_COMPLEXITY) if "eps" in axes else _ERRORS
    if not (not data.has_linear_score or "eps" in axes or "tau" in axes):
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
) -> tuple[Stage, dict[str, Any]]:
    from dsmjax.simulation.simulate import check_simulation

    if "eps" in axes:
        raise ValueError("seeds needs psi_n: the sample complexity is not simulated")
    if sim_d is None and len(axes.get("d", ())) == 1:
        sim_d = axes["d"][0]
    sim_d = sim_d if sim_d is not None else getattr(data, "d", None)
    if sim_d is None:
        raise ValueError("seeds needs sim_d, the dimension at which to simulate")
    seeds, sim_d = whole_number("seeds", seeds), whole_number("sim_d", sim_d)
    numbers = {name: axis for name, axis in axes.items() if name != "d"}
    grid: dict[str, Any] = dict(zip(numbers, np.ix_(*numbers.values()), strict=True))
    at = with_psi_D(data, grid.pop("psi_D", None))
    check_simulation(at, activation, d=sim_d, seeds=seeds, **grid)
    stage = simulation_stage(data, activation, axes, seeds, {"d": sim_d, "key": key})
    attrs = {"seeds": seeds, "sim_d": sim_d} | describe_key(key)
    if not data.has_linear_score:
        attrs["sim_score_note"] = "simulated test error less the replica E* of d = ∞, over h"
    return stage, attrs
