"""The training time with the least test error.

The error can dip, rise and fall again, so all times are scanned before the best is refined. One
contour serves every time near its own, which makes both steps cheap.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import flag
from dsmjax.numerics.solvers.bracket import bracketed_root
from dsmjax.results import Status, first_failure, unless
from dsmjax.theory.core.points import Model, Points, locate, pose, prepare
from dsmjax.theory.scores import AbstractScored, Scores, scores_of

from .flow import Flow, flow_at, flow_cost

_STRIDE = 0.75  # In log τ, from one contour to the next.
_STRETCHES = np.exp(np.linspace(-0.6, -0.6 + _STRIDE, 24, endpoint=False))
_MOST_CONTOURS = 80
_LEAST_GAIN = 1e-11  # A smaller gain over τ = ∞ may be rounding.
_FLAT = 1e-9  # The scan cannot follow a smaller slope in log τ.


class StoppingTime(AbstractScored):
    """The errors at the best time: all that `AbstractScored` lists, and

    Attributes:
        tau: that time, or inf if stopping early does not help.
    """

    tau: Array
    test: Array
    train: Array
    status: Array
    _scores: Scores

    def __init__(
        self, tau: Array, test: Array, train: Array, status: Array, scores: Scores
    ) -> None:
        self.tau, self.test, self.train, self.status = tau, test, train, status
        self._scores = scores


def best_stopping_time(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
) -> StoppingTime:
    """The `tau` at which `training_curve` has its least test error, and least score error."""
    model, arrays = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam)
    tau, test, train, status = for_any_shape(_best, model, arrays, _cost(model))
    return StoppingTime(tau, test, train, status, scores_of(data, test, status, arrays["t"]))


def _cost(model: Model) -> int:
    return 2 * flow_cost(model)


def _best(model: Model, arrays: dict[str, Any]) -> tuple[Array, Array, Array, Array]:
    return map_points(lambda x: _best_at(model, x), locate(model, arrays), _cost(model))


def _best_at(model: Model, points: Points) -> tuple[Array, Array, Array, Array]:
    near, status = _scan(*jax.lax.stop_gradient((model, points)))
    points = points._replace(status=status)
    times = jnp.stack([near, jnp.full_like(near, jnp.inf)])
    flows, statuses = jax.lax.map(lambda tau: flow_at(model, points, tau), times)
    early, final = (Flow(*(x[i] for x in flows)) for i in range(2))

    def slope(stretch: Array) -> Array:
        return jax.jvp(early.test, (stretch,), (stretch,))[1]

    ones = jnp.ones_like(near)
    stretch, converged = bracketed_root(slope, 1.1 * ones, ones / 1.1, tolerance=1e-9)
    helps = early.test(stretch) < final.test() - _LEAST_GAIN * jnp.maximum(final.test(), 1)
    found = ~helps | converged | (abs(slope(stretch)) < _FLAT)
    status = first_failure(*statuses, unless(found, Status.NOT_CONVERGED))
    tau, test, train = (
        flag(status == 0, jnp.where(helps, stopped, unstopped))
        for stopped, unstopped in (
            (near * stretch, jnp.inf),
            (early.test(stretch), final.test()),
            (early.train(stretch), final.train()),
        )
    )
    return tau, test, train, status


def _scan(model: Model, points: Points) -> tuple[Array, Array]:
    """The best τ of a fine grid, and the status of the whole scan."""
    p = pose(model, points)
    # From well before the test error can turn, until even U's slowest mode has been learnt.
    power = p.mu2 + p.v2 + p.s2
    first = 0.01 / (power * (1 + p.psi_p) * p.spectrum.mean_square + p.ridge)
    span = jnp.log(40 / (p.s2 + p.ridge) / first)
    count = jnp.minimum(span / _STRIDE + 1, _MOST_CONTOURS)

    def advance(index: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        best_tau, least, status = best
        tau = first * jnp.exp(_STRIDE * index)
        flow, new_status = flow_at(model, points, tau)
        tests = jax.vmap(flow.test)(_STRETCHES)
        in_range = index < count
        is_better = in_range & (tests.min(0) < least)
        return (
            jnp.where(is_better, tau * jnp.asarray(_STRETCHES)[tests.argmin(0)], best_tau),
            jnp.where(is_better, tests.min(0), least),
            jnp.where(in_range, first_failure(status, new_status), status),
        )

    start = first, jnp.full_like(first, jnp.inf), points.status
    longest = jnp.nan_to_num(count).max(initial=0).astype(int) + 1
    tau, _, status = jax.lax.fori_loop(0, longest, advance, start)
    return tau, status
