"""Test, train and score errors against training time."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import flag
from dsmjax.theory.core.points import Model, Points, locate, prepare
from dsmjax.theory.scores import AbstractScored, Scores, scores_of

from .flow import flow_at, flow_cost


class TrainingCurve(AbstractScored):
    """The errors after gradient flow for a time τ: `train`, and all that `AbstractScored` lists."""

    test: Array
    train: Array
    status: Array
    _scores: Scores

    def __init__(self, test: Array, train: Array, status: Array, scores: Scores) -> None:
        self.test, self.train, self.status, self._scores = test, train, status, scores


def training_curve(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    tau: ArrayLike,
) -> TrainingCurve:
    """The errors of a random-features score trained by gradient flow from A = 0.

    The other arguments are those of `learning_curve`, with m = d = ∞. All numbers broadcast.

    Args:
        tau: the training time, in which a mode of U with eigenvalue x is learnt at the rate x + λ.
            May be 0, or inf for the ridge fit.
    """
    numbers = {"t": t, "psi_n": psi_n, "psi_p": psi_p, "lam": lam, "tau": tau}
    model, arrays = prepare(data, activation, **numbers)
    test, train, status = for_any_shape(_errors, model, arrays, flow_cost(model))
    return TrainingCurve(test, train, status, scores_of(data, test, status, arrays["t"]))


def _errors(model: Model, arrays: dict[str, Any]) -> tuple[Array, Array, Array]:
    def at(points: Points) -> tuple[Array, Array, Array]:
        flow, status = flow_at(model, points, points.numbers["tau"])
        return flag(status == 0, flow.test()), flag(status == 0, flow.train()), status

    return map_points(at, locate(model, arrays), flow_cost(model))
