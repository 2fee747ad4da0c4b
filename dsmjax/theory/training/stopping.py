"""The training time with the least test error.

The error can dip, rise and fall again, so all times are scanned before the best is refined. One
contour serves every time near its own, which makes both steps cheap.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.solvers.bracket import bracketed_root
from dsmjax.results import AbstractResult, Status, first_failure, unless
from dsmjax.theory.core.errors import CoreErrors
from dsmjax.theory.points import Model, Points, point_kernel, pose, prepare
from dsmjax.theory.scores import flagged, run_with_scores, with_scores

from .flow import Flow, flow_at, flow_cost

_STRIDE = 0.75  # In log τ, from one contour to the next.
_STRETCHES = np.exp(np.linspace(-0.6, -0.6 + _STRIDE, 24, endpoint=False))
_MOST_CONTOURS = 80
_LEAST_GAIN = 1e-11  # A smaller gain over τ = ∞ may be rounding.
_FLAT = 1e-9  # The scan cannot follow a smaller slope in log τ.


class StoppingTime(AbstractResult):
    """The best training time, and the errors of `training_curve` there.

    Attributes:
        tau: that time, or inf if stopping early does not help.
    """

    tau: Float[Array, "*points"]
    test: Float[Array, "*points"]
    train: Float[Array, "*points"]
    score: Float[Array, "*points"] | None
    exact_test: Float[Array, "*points"] | None
    status: Int8[Array, "*points"]


def best_stopping_time(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    score: bool = True,
) -> StoppingTime:
    """The `tau` at which `training_curve` has its least test error, and least score error."""
    model, numbers = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam)
    task = Task(PointKernel(_best, 2 * flow_cost(model), is_uneven=True), model, numbers)
    return StoppingTime.of(run_with_scores(task, data, score))


@point_kernel
def _best(model: Model, points: Points) -> Results:
    near, status = _scan(*jax.lax.stop_gradient((model, points)))
    times = jnp.stack([near, jnp.full_like(near, jnp.inf)])
    flows, statuses = jax.lax.map(
        lambda tau: flow_at(model, points | {"status": status}, tau), times
    )
    early, final = (Flow(CoreErrors(*(x[i] for x in flows.pairs))) for i in range(2))

    def slope(stretch: Array) -> Array:
        return jax.jvp(early.errors, (stretch,), (stretch,))[1].test

    ones = jnp.ones_like(near)
    stretch, converged = bracketed_root(slope, 1.1 * ones, ones / 1.1, tolerance=1e-9)
    stopped, unstopped = early.errors(stretch), final.errors()
    helps = stopped.test < unstopped.test - _LEAST_GAIN * jnp.maximum(unstopped.test, 1)
    found = ~helps | converged | (abs(slope(stretch)) < _FLAT)
    errors = jax.tree.map(lambda a, b: jnp.where(helps, a, b), stopped, unstopped)
    values = {"tau": jnp.where(helps, near * stretch, jnp.inf)} | with_scores(errors, model, points)
    return flagged(values, first_failure(*statuses, unless(found, Status.NOT_CONVERGED)))


def _scan(model: Model, points: Points) -> tuple[Array, Array]:
    """The best τ of a fine grid, and the status of the whole scan."""
    p = pose(model, points)
    # From well before the test error can turn, until even U's slowest mode has been learnt.
    first = 0.01 / (model.power * (1 + p.psi_p) * p.spectrum.mean_square + p.ridge)
    span = jnp.log(40 / (p.white["noise"] + p.ridge) / first)
    count = jnp.minimum(span / _STRIDE + 1, _MOST_CONTOURS)

    def advance(index: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        best_tau, least, status = best
        tau = first * jnp.exp(_STRIDE * index)
        flow, new_status = flow_at(model, points, tau)
        tests = jax.vmap(flow.errors)(_STRETCHES).test
        in_range = index < count
        is_better = in_range & (tests.min(0) < least)
        return (
            jnp.where(is_better, tau * jnp.asarray(_STRETCHES)[tests.argmin(0)], best_tau),
            jnp.where(is_better, tests.min(0), least),
            jnp.where(in_range, first_failure(status, new_status), status),
        )

    start = first, jnp.full_like(first, jnp.inf), points["status"]
    longest = jnp.nan_to_num(count).max(initial=0).astype(int) + 1
    tau, _, status = jax.lax.fori_loop(0, longest, advance, start)
    return tau, status
