"""Test, train and score errors of the ridge fit."""

import math
from typing import Any

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import flag
from dsmjax.numerics.solvers.newton import Unknowns
from dsmjax.results import AbstractResult, Status, first_failure, unless

from .core.errors import CoreErrors, ridge_errors
from .core.root import solve
from .points import SMALLEST_RIDGE, Model, Points, as_list, point_kernel, pose, prepare
from .scores import flagged, run_with_scores, with_scores


class LearningCurve(AbstractResult):
    """The errors per dimension of a fitted score.

    Attributes:
        test, train: the denoising loss on fresh samples, and on the training samples.
        exact_test: the test error E* of the exact score.
        score: the mean squared distance from the exact score, (test − E*)/h.
        bias, variance: the squared bias and the variance, which sum to `score`. None if folded.
        status: a `Status` per point.
    """

    test: Float[Array, "*points"]
    train: Float[Array, "*points"]
    score: Float[Array, "*points"] | None
    exact_test: Float[Array, "*points"] | None
    bias: Float[Array, "*points"] | None
    variance: Float[Array, "*points"] | None
    status: Int8[Array, "*points"]


def learning_curve(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    score: bool = True,
) -> LearningCurve:
    """The errors of a random-features score fitted by denoising score matching.

    All numbers broadcast with each other and with the data's `psi_D`.

    Args:
        data: a `HiddenManifold`, `Gaussian` or `Dataset`.
        activation: a name or a JAX function. It is standardised.
        t: the diffusion time.
        psi_n: samples per dimension, n/d. May be inf.
        psi_p: features per dimension, p/d.
        lam: the ridge penalty λ. May be 0.
        m: noise draws per training sample.
        d: the dimension, for the finite-size correction. Not on a folded manifold.
        score: if false, all that needs E* is None. That saves time on a folded manifold.
    """
    task = curve_task(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam, m=m, d=d)
    return LearningCurve.of(run_with_scores(task, data, score))


def curve_task(data: AbstractData, activation: NonlinearityLike, **given: Any) -> Task:
    model, numbers = prepare(data, activation, **given)
    return Task(PointKernel(_curve, model.cost), model, numbers)


@point_kernel
def _curve(model: Model, points: Points) -> Results:
    errors, _, status = _errors(model, points)
    return flagged(with_scores(errors, model, points), status)


def _errors(model: Model, points: Points) -> tuple[CoreErrors, Unknowns, Array]:
    root, problem, status = solve(pose(model, points), points["status"])
    errors = ridge_errors(problem.fit(root), problem)
    # At a pole, the ridge that stands in for λ = 0 would decide the answer.
    is_pole = (points["lam"] < SMALLEST_RIDGE * model.power) & (errors.test > 1e12)
    return errors, root, first_failure(status, unless(~is_pole, Status.NOT_CONVERGED))


def solve_test(model: Model, points: Points, **changed: Any) -> tuple[Array, Unknowns, Array]:
    """The test error, the root and the status at `points`, with some numbers `changed`."""
    errors, root, status = as_list(lambda x: _errors(model, x), points | changed)
    return *jax.tree.map(lambda x: flag(status == 0, x), (errors.test, root)), status
