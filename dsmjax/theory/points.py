"""From a caller's arguments to the core's problem at each point."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.model.activations.kernel import NEGLIGIBLE_POWER, SMALLEST_H, Kernel
from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.checks import Range, check, sanitise
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.model.data.spectra import Spectrum
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.elementary import once_if_constant
from dsmjax.numerics.flags import flag, stand_in
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless

from .core.averages import Polynomial
from .core.finite_size import NODES_BY_DEGREE, modes_of_degree, without_degree
from .core.problem import Activation, Modes, Problem, Target, row_types

Numbers = dict[str, Any]  # A call's checked numbers, which broadcast.
Points = dict[str, Array]  # Those with a2, h, v2 and s2 in place of t, and a status.

# λ = 0 is a limit, in which ω may vanish with λ. This share of the variance is as good as 0.
SMALLEST_RIDGE = 1e-36
# Beyond these, products of the unknowns would leave the range of float64.
_MODERATE = Range(1e-30, 1e30, "[]")
_COMPUTABLE = {
    "t": Range(SMALLEST_H / 2, math.inf, "[)"),
    "psi_D": _MODERATE,
    "psi_n": Range(1e-30, math.inf, "[]"),
    "psi_p": _MODERATE,
    "lam": Range(0, 1e60, "[]"),
}


class Model(NamedTuple):
    """What all points share."""

    spectrum: Spectrum
    kernel: Kernel
    status: Any  # Of the data.
    degrees: dict[int, None]  # Those that have modes of their own, as static keys.
    activation: Activation
    d: Any  # The finite dimension, if it is one number.

    @property
    def power(self) -> Array:
        """The activation's variance."""
        return self.kernel.linear + self.kernel.nonlinear

    @property
    def cost(self) -> int:
        """How many numbers one point needs in its widest array."""
        size = self.spectrum.cost
        return max(
            [
                size,
                *(
                    min(2 * size, NODES_BY_DEGREE[k]) * NODES_BY_DEGREE[k] ** (k - 1)
                    for k in self.degrees
                ),
            ]
        )


def prepare(
    data: AbstractData, activation: NonlinearityLike, **given: Any
) -> tuple[Model, Numbers]:
    """Check a public function's arguments, and reduce them to arrays."""
    numbers = check(**{**check_data(data).ratios, **given})
    kernel = standardise(activation).kernel
    for name in ("m", "d"):
        if isinstance(numbers.get(name), float) and numbers[name] == math.inf:
            del numbers[name]
    degrees, d = [], numbers.get("d")
    if d is not None:
        numbers["d"] = _possible_dimension(data, numbers)
        degrees = [
            k for k in NODES_BY_DEGREE if is_traced(kernel) or kernel.powers[k] > NEGLIGIBLE_POWER
        ]
    spectrum = data.spectrum.at(dict.fromkeys(data.ratios))  # The ratios are among the numbers.
    is_linear = not is_traced(kernel.powers) and kernel.nonlinear == 0
    kind = Activation.LINEAR if is_linear else Activation.GENERAL
    one_d = d if d is not None and d.ndim == 0 else None
    return Model(spectrum, kernel, data.status, dict.fromkeys(degrees), kind, one_d), numbers


def _possible_dimension(data: AbstractData, numbers: Numbers) -> Any:
    """`d`, unless a simulation would refuse it."""
    if not data.has_linear_score:
        raise ValueError(
            "d must be inf on a folded manifold: the finite-size theory needs Gaussian data; "
            "use simulate"
        )
    d, (least, most) = numbers["d"], data.dimension_range(numbers)
    possible = (d >= least) & (d <= most) | (d == math.inf)
    if is_traced(possible):
        return flag(possible, d)
    if not possible.all():
        d, least, most = (
            np.broadcast_to(x, possible.shape)[~possible][0] for x in (d, least, most)
        )
        wanted = f"{least:g}" if least == most else f"at least {least:g}"
        raise ValueError(f"d must be {wanted} for these data, as in a simulation; got {d:g}")
    return d


def check_order(numbers: Mapping[str, Any], low: str, high: str) -> None:
    """Refuse concrete limits that are the wrong way round."""
    limits = numbers[low], numbers[high]
    if not is_traced(limits) and np.any(wrong := limits[0] > limits[1]):
        first, second = (np.broadcast_to(x, wrong.shape)[wrong][0] for x in limits)
        raise ValueError(f"{low} must not exceed {high}, got {first:g} and {second:g}")


def locate(model: Model, numbers: Numbers) -> Points:
    """The points for `numbers`. A bad value gets a status, and a harmless one takes its place."""
    points, valid = sanitise(numbers)
    fits = {name: _COMPUTABLE[name].holds(x) for name, x in points.items() if name in _COMPUTABLE}
    points |= {name: stand_in(fits[name], points[name], 1.0) for name in fits}
    computable = functools.reduce(operator.and_, fits.values(), _MODERATE.holds(model.power))
    status = first_failure(
        model.status,
        model.kernel.status,
        unless(valid, Status.BAD_INPUT),
        unless(computable, Status.OUT_OF_RANGE),
    )
    levels = _noise_levels(model.kernel, points.pop("t"))
    return points | levels | {"status": status}


@once_if_constant  # As t is, in most blocks of a grid.
def _noise_levels(kernel: Kernel, t: Array) -> Points:
    a2, h = signal_and_noise(t)
    v2, s2 = kernel.variances(a2, h)
    return {"a2": a2, "h": h, "v2": v2, "s2": s2}


def as_list(function: Callable[[Points], Any], points: Points) -> Any:
    """Apply `function`, which takes and returns 1-D arrays, to `points` that broadcast."""
    shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(points)))
    results = function(jax.tree.map(lambda x: jnp.broadcast_to(x, shape).ravel(), points))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)


def point_kernel(function: Callable[[Model, Points], Any]) -> Callable[[Model, Numbers], Any]:
    """Make a kernel for a `Task` from a function of 1-D points."""

    @functools.wraps(function)
    def kernel(model: Model, numbers: Numbers) -> Any:
        return as_list(functools.partial(function, model), locate(model, numbers))

    return kernel


def spectrum_at(model: Model, points: Points) -> Spectrum:
    d = points.get("d") if model.d is None else jnp.fmax(model.d, 1)
    return model.spectrum.at(points if d is None else points | {"d": jnp.minimum(d, 1e15)})


def pose(model: Model, points: Points) -> Problem:
    """The problem at 1-D `points`. In the limit d → ∞ only the linear modes are not white:

    |        | input | linear mode | white | the noise z, as a target |
    | signal | a²c   | μ₁²·a²c     | v²    | 0                        |
    | noise  | h     | μ₁²·h       | s²    | 1/√h times the input     |
    """
    a2, h, mu2, spectrum = (
        points["a2"],
        points["h"],
        model.kernel.linear,
        spectrum_at(model, points),
    )
    inputs = {"signal": Polynomial({1: a2}), "noise": Polynomial({0: h})}
    modes = [Modes(spectrum, {name: mu2 * part for name, part in inputs.items()})]
    white = {"signal": points["v2"], "noise": points["s2"]}
    for degree in model.degrees:
        power = model.kernel.powers[degree]
        modes.append(modes_of_degree(degree, power, spectrum, a2, h, points["d"]))
        white = without_degree(white, degree, power, a2, h)
    target = Target({"signal": 0.0, "noise": h**-0.5}, inputs, mu2)
    least = SMALLEST_RIDGE * jax.lax.stop_gradient(model.power)
    ridge = stand_in(points["lam"] > least, points["lam"], least)
    rows = row_types(points.get("m"))
    return Problem(
        tuple(modes), white, rows, target, points["psi_n"], points["psi_p"], ridge, model.activation
    )
