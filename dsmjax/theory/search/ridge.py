"""The ridge penalty that minimises the test error, and with it the score error."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.kernel import NEGLIGIBLE_POWER
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import flag
from dsmjax.numerics.solvers.minima import SAMPLES, find_minimum
from dsmjax.numerics.solvers.newton import Unknowns, implicit
from dsmjax.results import Status, first_failure, unless
from dsmjax.theory.core.points import Model, Points, given_status, locate, point_cost, prepare
from dsmjax.theory.scores import AbstractScored, Scores, scores_of

from .settings import check_order, solve_test


class BestRidge(AbstractScored):
    """The best ridge penalty at each point.

    Attributes:
        lam: the λ within the bounds that has the least test error.
        test, score: the errors there. On a folded manifold `score` is computed when read.
        on_bound: whether `lam` is `lam_min` or `lam_max`.
        status: a `Status` per point.
    """

    lam: Array
    test: Array
    on_bound: Array
    status: Array
    _scores: Scores

    def __init__(
        self, lam: Array, test: Array, on_bound: Array, status: Array, scores: Scores
    ) -> None:
        self.lam, self.test, self.on_bound, self.status = lam, test, on_bound, status
        self._scores = scores


def best_ridge(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    lam_min: ArrayLike = 1e-10,
    lam_max: ArrayLike = 100.0,
) -> BestRidge:
    """The λ from `lam_min` to `lam_max` with the least error, at every point of a curve.

    The other arguments are those of `learning_curve`, and all numbers broadcast.
    """
    model, arrays = prepare(
        data, activation, t=t, psi_n=psi_n, psi_p=psi_p, m=m, d=d, lam_min=lam_min, lam_max=lam_max
    )
    check_order(arrays, "lam_min", "lam_max")
    lam, test, on_bound, status = for_any_shape(_best_ridge, model, arrays, _cost(model))
    return BestRidge(lam, test, on_bound, status, scores_of(data, test, status, arrays["t"]))


def _cost(model: Model) -> int:
    return SAMPLES * point_cost(model)


def _best_ridge(model: Model, arrays: dict[str, Any]) -> tuple[Array, Array, Array, Array]:
    return map_points(functools.partial(_search, model), locate(model, arrays), _cost(model))


def _search(model: Model, points: Points) -> tuple[Array, Array, Array, Array]:
    """For 1-D `points`. The error is singular only at λ < 0, so it is broad in log λ."""
    low, high = points.numbers["lam_min"], points.numbers["lam_max"]
    error = functools.partial(_test_and_slope, *jax.lax.stop_gradient((model, points)))
    least = find_minimum(error, *jax.lax.stop_gradient((jnp.log(low), jnp.log(high))))
    status = first_failure(
        given_status(model, points),
        unless(low <= high, Status.BAD_INPUT),
        unless(least.is_finite, Status.NOT_CONVERGED),
    )
    ok, on_bound = status == 0, least.at_low | least.at_high
    bound = jnp.where(least.at_low, low, high)
    root = jnp.where(ok, least.x, 0.0), jnp.where(ok, least.value, 1.0)
    log_lam, test = implicit(_optimality, root, (model, points, bound, ok, ok & ~on_bound))
    lam = jnp.where(on_bound, bound, jnp.exp(log_lam))
    return flag(ok, lam), flag(ok, test), ok & on_bound, status


def _test_and_slope(model: Model, points: Points, log_lam: Array) -> tuple[Array, Array]:
    def test(log_lam: Array) -> Array:
        return solve_test(model, points, lam=jnp.exp(log_lam))[0]

    value, slope = jax.jvp(test, (log_lam,), (jnp.ones_like(log_lam),))
    # An even activation learns nothing at any λ. It gets the least, not one that rounding picks.
    return value, jnp.where(model.kernel.linear > NEGLIGIBLE_POWER, slope, 1.0)


def _optimality(x: Unknowns, parameters: Any) -> list[tuple[Array, Array]]:
    """What fixes log λ and the error, and so gives them their derivatives."""
    (log_lam, least), (model, points, bound, ok, is_inside) = x, parameters
    test, slope = _test_and_slope(model, points, log_lam)
    held = jnp.where(is_inside, slope, log_lam), jnp.where(is_inside, 0, jnp.log(bound))
    return [held, (least, jnp.where(ok, test, 1.0))]
