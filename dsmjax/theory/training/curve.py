"""Test, train and score errors against training time."""

import math
from typing import Any

from jax.typing import ArrayLike

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.theory.learning_curve import LearningCurve
from dsmjax.theory.points import Model, Points, point_kernel, prepare
from dsmjax.theory.scores import flagged, run_with_scores, with_scores

from .flow import flow_at, flow_cost


def training_curve(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    tau: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    score: bool = True,
) -> LearningCurve:
    """The errors of a random-features score trained by gradient flow from A = 0.

    The other arguments are those of `learning_curve`. All numbers broadcast.

    Args:
        tau: the training time, in which a mode of U with eigenvalue x is learnt at the rate x + λ.
            May be 0, or inf for the ridge fit.
    """
    task = training_task(
        data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam, tau=tau, m=m, d=d
    )
    return LearningCurve.of(run_with_scores(task, data, score))


def training_task(data: AbstractData, activation: NonlinearityLike, **given: Any) -> Task:
    model, numbers = prepare(data, activation, **given)
    return Task(PointKernel(_curve, flow_cost(model)), model, numbers)


@point_kernel
def _curve(model: Model, points: Points) -> Results:
    flow, status = flow_at(model, points, points["tau"])
    return flagged(with_scores(flow.errors(), model, points), status)
