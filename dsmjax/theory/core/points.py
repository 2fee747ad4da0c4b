"""From a caller's numbers to solved equations: the path that all of the theory shares."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.kernel import NEGLIGIBLE_POWER, SMALLEST_H, Kernel
from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.checks import check, sanitise
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.model.data.spectra import Atoms, MarchenkoPastur, Spectrum
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag, stand_in
from dsmjax.numerics.solvers.newton import Unknowns, find_root
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless

from .equations import Features, Problem, equations, start
from .finite_size import NODES, block

# λ = 0 is a limit, in which ω may vanish with λ. This is as good as 0 in float64.
_SMALLEST_RIDGE = 1e-36


class Model(NamedTuple):
    """What is common to all points."""

    spectrum: Spectrum
    kernel: Kernel
    data_status: Any
    finite: dict[int, Any]  # μ_k² of each degree k that has a block of its own.
    features: Features


class Levels(NamedTuple):
    """All that depends on t alone."""

    a2: Any
    h: Any
    v2: Any
    s2: Any


class Points(NamedTuple):
    levels: Levels
    numbers: dict[str, Any]  # psi_n, psi_p, lam, and any of psi_D, m and d.
    status: Any


def prepare(
    data: AbstractData, activation: NonlinearityLike, **numbers: Any
) -> tuple[Model, dict[str, Any]]:
    """Check a public function's arguments, and reduce them to what `jit` takes."""
    data = check_data(data)
    arrays = check(**numbers, **data.ratios)
    kernel = standardise(activation).kernel
    for name in ("m", "d"):
        if name in arrays and _is_infinite(arrays[name]):
            del arrays[name]
    finite = {}
    if "d" in arrays:
        if not data.has_linear_score:
            raise ValueError(
                "d must be inf on a folded manifold: the finite-size theory needs Gaussian data; "
                "use simulate"
            )
        powers = {degree: kernel.powers[degree] for degree in NODES}
        finite = {
            k: power for k, power in powers.items() if is_traced(power) or power > NEGLIGIBLE_POWER
        }
    is_linear = not is_traced(kernel.powers) and kernel.nonlinear == 0
    features = Features.LINEAR if is_linear else Features.NONLINEAR
    spectrum = data.spectrum
    if isinstance(spectrum, MarchenkoPastur):
        spectrum = MarchenkoPastur(None, *spectrum[1:])  # It is among the arrays.
    return Model(spectrum, kernel, data.status, finite, features), arrays


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float) and value == np.inf


def noise_levels(kernel: Kernel, t: Array) -> tuple[Levels, Array]:
    """The levels at valid times `t`, and their status."""
    a2, h = signal_and_noise(t)
    v2, s2 = map_points(lambda x: kernel.variances(*x), (a2, h))
    return Levels(a2, h, v2, s2), unless(h >= SMALLEST_H, Status.OUT_OF_RANGE)


def locate(model: Model, arrays: Mapping[str, Any]) -> Points:
    """Inside `jit`, the points for the `arrays` from `prepare`."""
    numbers, valid = sanitise(arrays)
    levels, status = noise_levels(model.kernel, numbers.pop("t"))
    return Points(levels, numbers, first_failure(unless(valid, Status.BAD_INPUT), status))


def pose(model: Model, points: Points) -> Problem:
    """The equations at 1-D `points`."""
    (a2, h, v2, s2), numbers, spectrum = points.levels, points.numbers, model.spectrum
    if isinstance(spectrum, MarchenkoPastur):
        spectrum = spectrum._replace(psi_D=numbers["psi_D"])
    blocks = []
    for degree, power in model.finite.items():
        blocks.append(block(degree, power, spectrum, a2, h, numbers["d"]))
        v2 = jnp.abs(v2 - power * a2**degree)
        s2 = jnp.abs(s2 - power * h * sum(a2**k for k in range(degree)))
    ridge = stand_in(numbers["lam"] > _SMALLEST_RIDGE, numbers["lam"], _SMALLEST_RIDGE)
    psi_n, psi_p, mu2 = numbers["psi_n"], numbers["psi_p"], model.kernel.linear
    return Problem(
        spectrum,
        mu2,
        a2,
        h,
        v2,
        s2,
        psi_n,
        psi_p,
        ridge,
        numbers.get("m"),
        tuple(blocks),
        model.features,
    )


def given_status(model: Model, points: Points) -> Array:
    """What is known to fail before anything is solved."""
    return first_failure(model.data_status, model.kernel.status, points.status)


def roots_at(model: Model, points: Points) -> tuple[Unknowns, Problem, Array]:
    """The root, the problem and the status at 1-D `points`, where no input is differentiated."""
    status = given_status(model, points)
    problem = pose(model, points)
    guess = tuple(jnp.where(status == 0, x, jnp.nan) for x in start(problem))
    root, converged = find_root(equations, guess, problem)
    return root, problem, first_failure(status, unless(converged, Status.NOT_CONVERGED))


def solve_points(model: Model, points: Points) -> tuple[Unknowns, Problem, Array]:
    """As `roots_at`, but differentiable once the root and the problem go through `implicit`.

    Failed points get harmless numbers, so that they cannot spoil a gradient shared with others.
    """
    root, problem, status = roots_at(model, points)
    root, levels, numbers = jax.tree.map(
        lambda x: stand_in(status == 0, x, 1.0), (root, points.levels, points.numbers)
    )
    if problem.m is not None:
        # Where the fit interpolates its m draws, y₂ vanishes with λ. The errors have a limit
        # there, but their slope in λ is lost in rounding, so it is NaN rather than noise.
        has_slope = root[1] > 1e-18
        numbers["lam"] = stand_in(has_slope, flag(has_slope, numbers["lam"]), numbers["lam"])
    return root, pose(model, Points(levels, numbers, status)), status


def point_cost(model: Model) -> int:
    """How many numbers one point needs in its widest array."""
    is_listed = isinstance(model.spectrum, Atoms)
    size = len(model.spectrum.values) if is_listed else 1  # pyright: ignore[reportAttributeAccessIssue]
    return max([size, *(min(size, NODES[k]) * NODES[k] ** (k - 1) for k in model.finite)])


def evaluate(
    function: Callable[[Unknowns, Problem], Any], model: Model, points: Points
) -> tuple[Any, Array]:
    """`function(root, problem)` at points of any shape, NaN where they fail, and the status."""

    def at(points: Points) -> tuple[Any, Array]:
        root, problem, status = solve_points(model, points)
        values = function(root, problem)
        return jax.tree.map(functools.partial(flag, status == 0), values), status

    return map_points(at, points, point_cost(model))
