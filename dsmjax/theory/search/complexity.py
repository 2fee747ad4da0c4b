"""The fewest samples that bring h²·(score error) down to ε."""

import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.solvers.crossings import Crossings, find_crossings
from dsmjax.numerics.solvers.newton import Sides, Unknowns, implicit
from dsmjax.results import AbstractResult, Status, first_failure, unless
from dsmjax.theory.learning_curve import solve_test
from dsmjax.theory.points import (
    Model,
    Points,
    as_list,
    pose,
)
from dsmjax.theory.scores import flagged

from .bounds import at_all_times, bound_task, with_solved_exact, worst_error

# The error is linear in ψn this many times below its finest scale, and in 1/ψn as far above.
_TAIL = 10.0
# Where the walk starts and ends in those tails, relative to where they begin.
_NEAR_ZERO, _NEAR_INFINITY = 1e-13, 1e-30
# test − E* is all rounding error below this share of E*.
_SMALLEST_EXCESS = 1e-12


class Case(enum.IntEnum):
    """Which kind of answer `sample_complexity` found."""

    FAILED = -1
    FINITE = 0  # The error starts above ε, and falls to it.
    NEVER = 1  # No ψn is enough.
    AT_ONCE = 2  # The error is at most ε as ψn → 0.


class SampleComplexity(AbstractResult):
    """How many samples per dimension are needed for h²·(score error) ≤ ε.

    Attributes:
        psi_n: the smallest ψn that is enough: inf if none is, and 0 if the smallest already are.
        case: a `Case` per point, which says which of those three holds.
        psi_n_stable: the ψn past which every ψn is enough. It exceeds `psi_n` if the error
            rises above ε again. It is 0 if every ψn is enough, and inf if `floor` exceeds ε.
        floor: h²·(score error) at ψn = ∞. With `times`, the largest among them.
        status: a `Status` per point.
    """

    psi_n: Float[Array, "*points"]
    case: Int8[Array, "*points"]
    psi_n_stable: Float[Array, "*points"]
    floor: Float[Array, "*points"]
    status: Int8[Array, "*points"]


def sample_complexity(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike | None = None,
    psi_p: ArrayLike,
    lam: ArrayLike,
    eps: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    times: ArrayLike | list[Any] | None = None,
) -> SampleComplexity:
    """The smallest ψn at which h²·(score error) ≤ `eps`.

    The error is not monotone in ψn, so this finds its first and its last crossing of `eps`. All
    numbers but `times` broadcast with each other and with the data's `psi_D`.

    Args:
        data, activation, t, psi_p, lam, m, d: as for `learning_curve`.
        eps: the bound ε.
        times: instead of `t`, a list of times at all of which the bound must hold.
    """
    numbers = {"psi_p": psi_p, "lam": lam, "eps": eps, "m": m, "d": d}
    task = complexity_task(data, activation, t=t, times=times, **numbers)
    return SampleComplexity.of(with_solved_exact(task, data).run())


def complexity_task(data: AbstractData, activation: NonlinearityLike, **given: Any) -> Task:
    return bound_task(fewest_samples, data, activation, **given)


@at_all_times
def fewest_samples(model: Model, points: Points) -> Results:
    h, eps, exact_test = points["h"], points["eps"], points["exact_test"]
    curve = _Curve(model, points, exact_test + eps / h)
    found = _walk(jax.lax.stop_gradient(curve))
    first, last = _differentiable(jnp.stack([found.first, found.last]), curve)
    (limit,) = implicit(_limit_equation, (stand_in(found.finished, found.end_values, 1.0),), curve)
    floor = worst_error(limit, points)

    never = ~found.starts_below & jnp.isnan(found.first)
    case = jnp.select([found.starts_below, never], [Case.AT_ONCE, Case.NEVER], Case.FINITE)
    psi_n = jnp.select([found.starts_below, never], [0.0, jnp.inf], first)
    stable = jnp.select([~found.ends_below, jnp.isnan(found.last)], [jnp.inf, 0.0], last)
    is_resolved = (jnp.maximum(eps, floor[None]) > _SMALLEST_EXCESS * h * exact_test).all(0)
    status = first_failure(
        points["status"].max(0),
        unless(found.finished, Status.NOT_CONVERGED),
        unless(is_resolved, Status.OUT_OF_RANGE),
    )
    case = jnp.where(status == 0, case, Case.FAILED).astype(jnp.int8)
    return flagged({"psi_n": psi_n, "psi_n_stable": stable, "floor": floor}, status) | {
        "case": case
    }


class _Curve(NamedTuple):
    """The test error against ψn, and the most that ε allows it, of shape (times, settings)."""

    model: Model
    points: Points
    allowed: Array


def _walk(curve: _Curve) -> Crossings:
    """Find the crossings along x = log((ψn + low)/(ψn + high)), which makes both tails short."""
    model, points, allowed = curve
    finest = as_list(functools.partial(_finest_scale, model), points)
    low, high = finest.min(0) / _TAIL, points["psi_p"][0] * _TAIL
    origin = jnp.log(low / high)

    def psi_n_at(x: Array) -> Array:
        return low * jnp.expm1(x - origin) / -jnp.expm1(x)

    def curves(x: Array) -> tuple[Array, Array]:
        psi_n = psi_n_at(x)[None]
        test, (*shares, omega), _ = solve_test(model, points, psi_n=psi_n)
        # However narrow a peak is in ψn, it is broad in the logs of the unknowns. y and y₂
        # vanish with ψn, which the factor undoes.
        unknowns = [omega, *(y * (1 + low[None] / psi_n) for y in shares)]
        return test, jnp.stack([jnp.broadcast_to(x, test.shape), *map(jnp.log, unknowns)])

    found = find_crossings(
        curves, allowed, origin + _NEAR_ZERO, jnp.full_like(low, -_NEAR_INFINITY)
    )
    return found._replace(first=psi_n_at(found.first), last=psi_n_at(found.last))


def _finest_scale(model: Model, points: Points) -> Array:
    """Roughly the smallest ψn at which the samples could fill the dimensions that they occupy."""
    p = pose(model, points | {"psi_n": points["psi_p"]})
    occupied = jnp.minimum(
        p.psi_p * model.power / (model.power + p.ridge), 1 / p.spectrum.mean_square
    )
    # Fixed noise draws can be memorised too. They are weaker, and m times as many.
    m = points.get("m", jnp.inf)
    strength = points["a2"] * jnp.where(m < jnp.inf, points["h"] / m, 1.0)
    return jnp.maximum(strength * occupied, 1e-30)


def _differentiable(psi_n: Array, curve: _Curve) -> Array:
    """Crossings (2, settings), with the derivatives of the implicit function theorem."""
    exists = ~jnp.isnan(psi_n)
    return implicit(_crossing_equation, (jnp.where(exists, psi_n, 1.0),), (curve, exists))[0]


def _crossing_equation(x: Unknowns, parameters: tuple[_Curve, Array]) -> Sides:
    (model, points, allowed), exists = parameters
    test, _, _ = solve_test(model, points, psi_n=x[0][:, None])
    worst = (jnp.where(exists[:, None], test, 1.0) / allowed[None]).max(1)
    return [(jnp.where(exists, worst, x[0]), 1.0)]


def _limit_equation(x: Unknowns, curve: _Curve) -> Sides:
    """The walk ends on the test error at ψn = ∞, so that is solved anew only for a derivative."""
    return [(x[0], solve_test(curve.model, curve.points, psi_n=jnp.inf)[0])]
