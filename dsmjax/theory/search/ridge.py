"""The ridge penalty that minimises the test error, and with it the score error."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int8

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.kernel import NEGLIGIBLE_POWER
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.exact import score_error
from dsmjax.numerics.flags import not_negative
from dsmjax.numerics.solvers.minima import SAMPLES, find_minimum
from dsmjax.numerics.solvers.newton import Sides, Unknowns, implicit
from dsmjax.results import AbstractResult, Status, first_failure, unless
from dsmjax.theory.learning_curve import solve_test
from dsmjax.theory.points import (
    Model,
    Points,
    check_order,
    point_kernel,
    pose,
    prepare,
)
from dsmjax.theory.scores import flagged, linear_exact_test, run_with_scores


class BestRidge(AbstractResult):
    """The best ridge penalty at each point.

    Attributes:
        lam: the λ that has the least test error. It is 0 if any penalty harms.
        test, score, exact_test: the errors there.
        on_bound: whether `lam` is `lam_min` or `lam_max`.
        status: a `Status` per point.
    """

    lam: Float[Array, "*points"]
    test: Float[Array, "*points"]
    score: Float[Array, "*points"] | None
    exact_test: Float[Array, "*points"] | None
    on_bound: Bool[Array, "*points"]
    status: Int8[Array, "*points"]


def best_ridge(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    lam_min: ArrayLike = 0.0,
    lam_max: ArrayLike = math.inf,
    score: bool = True,
) -> BestRidge:
    """The λ with the least error, of all or from `lam_min` to `lam_max`, at every point.

    The other arguments are those of `learning_curve`, and all numbers broadcast.
    """
    model, numbers = prepare(
        data, activation, t=t, psi_n=psi_n, psi_p=psi_p, m=m, d=d, lam_min=lam_min, lam_max=lam_max
    )
    check_order(numbers, "lam_min", "lam_max")
    task = Task(PointKernel(_best, SAMPLES * model.cost), model, numbers)
    return BestRidge.of(run_with_scores(task, data, score))


@point_kernel
def _best(model: Model, points: Points) -> Results:
    """The error is singular only at λ < 0, so it is broad in log λ."""
    least, most, fixed = (
        points["lam_min"],
        points["lam_max"],
        jax.lax.stop_gradient((model, points)),
    )
    low, high = (jnp.minimum(jnp.maximum(x, least), most) for x in _range_that_matters(*fixed))
    ends = jax.lax.stop_gradient((jnp.log(low), jnp.log(high)))
    found = find_minimum(functools.partial(_test_and_slope, *fixed), *ends)
    status = first_failure(
        points["status"],
        unless(least <= most, Status.BAD_INPUT),
        unless(found.is_finite & ~(found.at_high & (high < most)), Status.NOT_CONVERGED),
    )
    ok, on_bound = status == 0, found.at_low | found.at_high
    root = jnp.where(ok, found.x, 0.0), jnp.where(ok, found.value, 1.0)
    end = jnp.where(ok, jnp.where(found.at_low, low, high), 1.0)
    # A bad point holds stand-ins. Flagged, its NaN would reach the gradients of the others.
    unflagged = points | {"status": jnp.zeros_like(points["status"])}
    log_lam, test = implicit(_optimality, root, (model, unflagged, end, ok, ok & ~on_bound))
    lam = jnp.select([found.at_low, found.at_high], [least, high], jnp.exp(log_lam))
    exact_test = linear_exact_test(model, points)
    score = not_negative(score_error(test, exact_test, points["h"]))
    values = {"lam": lam, "test": test, "score": score, "exact_test": exact_test}
    return flagged(values, status) | {"on_bound": ok & on_bound}


def _range_that_matters(model: Model, points: Points) -> tuple[Array, Array]:
    """Below the first λ the error is that at 0, to 12 digits. Above the second it only rises."""
    p = pose(model, points | {"lam": points["h"]})
    noise = p.white["noise"] + points["h"] * model.kernel.linear
    per_draw = 1 / (p.psi_n * points.get("m", math.inf))
    # λ adds to s², which is a ridge itself unless the fit can interpolate its noise draws.
    low = 1e-13 * (p.white["noise"] + noise * p.psi_p * per_draw) + 1e-26 * noise * jnp.minimum(
        p.psi_p, 1
    )
    # A large λ only shrinks V, and best by the size of U times (1 + V's noise-to-signal ratio).
    signal = points["h"] * jnp.maximum(model.kernel.linear, NEGLIGIBLE_POWER * model.power)
    size = model.power * (1 + p.psi_p) * p.spectrum.mean_square
    return low, 1e3 * size * (1 + model.power * per_draw / signal)


def _test_and_slope(model: Model, points: Points, log_lam: Array) -> tuple[Array, Array]:
    def test(log_lam: Array) -> Array:
        return solve_test(model, points, lam=jnp.exp(log_lam))[0]

    value, slope = jax.jvp(test, (log_lam,), (jnp.ones_like(log_lam),))
    return value, jnp.where(_learns(model), slope, 1.0)


def _learns(model: Model) -> Array:
    """An even activation learns nothing, so it can only be harmed by the noise that it fits."""
    return model.kernel.linear > NEGLIGIBLE_POWER * model.power


def _optimality(x: Unknowns, parameters: Any) -> Sides:
    """What fixes log λ and the error, and so gives them their derivatives."""
    (log_lam, least), (model, points, end, ok, is_inside) = x, parameters
    test, slope = _test_and_slope(model, points, log_lam)
    held = jnp.where(is_inside, slope, log_lam), jnp.where(is_inside, 0, jnp.log(end))
    return [held, (least, jnp.where(ok, test, 1.0))]
