"""Test, train and score errors of the ridge fit."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..model.catalogue import NonlinearityLike
from ..model.data import AbstractData
from ..model.schedule import signal_and_noise
from ..numerics.deferred import Deferred
from ..numerics.newton import Unknowns, implicit
from ..numerics.status import (
    AbstractResult,
    Status,
    describe_failures,
    first_failure,
    flag,
    stand_in,
)
from .equations import Problem, equations, loss, state
from .exact_score import ExactScore, exact_score, gaussian_exact_test
from .points import Model, evaluate, locate, point_cost, prepare, run

# E*, the score error and their status. A status of None is that of the test error.
Scores = Deferred[tuple[Array, Array, Array]] | tuple[Array, Array, Array | None]


class AbstractScored(AbstractResult):
    """A test error per dimension, and the score error that follows from it.

    Attributes:
        test: the denoising loss on fresh samples.
        exact_test: the test error E* of the exact score.
        score: the mean squared distance from the exact score, (test − E*)/h.
        status: a `Status` per point, for all but those two.

    On a folded manifold E* is costly, so it is computed only once `score`, `exact_test` or
    `score_status` is read. Where it fails, `score` is NaN and `score_status` says why. Each
    subclass has an `__init__` of its own, because Equinox's would flatten, and so compute, it.
    """

    test: eqx.AbstractVar[Array]
    _scores: eqx.AbstractVar[Scores]

    def _read(self, index: int) -> Any:
        return (self._scores.value if isinstance(self._scores, Deferred) else self._scores)[index]

    @property
    def exact_test(self) -> Array:
        return self._read(0)

    @property
    def score(self) -> Array:
        return self._read(1)

    @property
    def score_status(self) -> Array:
        status = self._read(2)
        return self.status if status is None else status

    @property
    def _is_deferred(self) -> bool:
        return isinstance(self._scores, Deferred) and not self._scores.is_computed

    def why(self) -> str:
        """Say in words which points failed, in the score too once that has been computed."""
        status = self.status if self._is_deferred else self.score_status
        return describe_failures(status) or Status.OK.message

    def _shown(self) -> dict[str, Any]:
        shown = {n: x for n, x in super()._shown().items() if n != "_scores" and x is not None}
        if self._is_deferred:
            return shown | {"score, exact_test": "computed when read"}
        return shown | {"score": self.score, "exact_test": self.exact_test}


class LearningCurve(AbstractScored):
    """The errors of the ridge fit: all that `AbstractScored` lists, and

    Attributes:
        train: the denoising loss on the training samples.
        bias, variance: the squared bias and the variance, which sum to `score`. None if folded.
    """

    test: Array
    train: Array
    bias: Array | None
    status: Array
    _scores: Scores

    def __init__(self, test: Array, train: Array, bias: Any, status: Array, scores: Scores) -> None:
        self.test, self.train, self.bias, self.status = test, train, bias, status
        self._scores = scores

    @property
    def variance(self) -> Array | None:
        return None if self.bias is None else self.score - self.bias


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
    """
    model, arrays = prepare(data, activation, t=t, psi_n=psi_n, psi_p=psi_p, lam=lam, m=m, d=d)
    if not data.is_folded:
        return run(_gaussian_curve, model, arrays, point_cost(model))
    (test, train), status = run(_folded_curve, model, arrays, point_cost(model))
    return LearningCurve(test, train, None, status, scores_of(data, test, status, arrays["t"]))


def scores_of(data: AbstractData, test: Array, status: Array, t: Array) -> Scores:
    """The scores that go with a `test` error, put off until they are read if `data` is folded."""
    scores = Deferred(lambda: scores_from_exact(test, status, exact_score(data, t=t), t))
    return scores if data.is_folded else scores.value


def fit_errors(root: Unknowns, problem: Problem) -> tuple[Array, Array]:
    """test = ∂L/∂q and train = L − λ·∂L/∂λ, differentiated through the root."""

    def total(q: Array, ridge: Array) -> tuple[Array, Array]:
        tilted = problem._replace(q=q, ridge=ridge)
        losses = loss(implicit(equations, root, tilted), tilted)
        return losses.sum(), losses

    ridge = problem.ridge
    (by_q, by_ridge), losses = jax.grad(total, (0, 1), has_aux=True)(jnp.zeros_like(ridge), ridge)
    return by_q, not_negative(losses - ridge * by_ridge)


def score_error(test: Array, exact_test: Array, h: Array) -> Array:
    return not_negative(test - exact_test) / h


def not_negative(x: Array) -> Array:
    """Remove a minus sign that only rounding can have caused."""
    return stand_in(~(x < 0), x, 0.0)


def gaussian_errors(root: Unknowns, problem: Problem) -> dict[str, Array]:
    """Every error, for data whose exact score is linear."""
    test, train = fit_errors(root, problem)
    spectrum, a2, h = problem.spectrum, problem.a2, problem.h
    exact_test = gaussian_exact_test(spectrum, a2, h)
    score = score_error(test, exact_test, h)
    # bias² = ⟨(a²c + h)·(gain·G − 1/(a²c + h))²⟩
    s = state(implicit(equations, root, problem), problem)
    gain = problem.mu2 * s.b
    _, _, GG, cGG, _ = spectrum.moments(s.kappa1, s.omega + s.kappa2)
    bias = not_negative(
        spectrum.resolvent(a2, h)[0] - 2 * gain * s.G + gain**2 * (a2 * cGG + h * GG)
    )
    bias = stand_in(bias <= score, bias, score)
    return {
        "test": test,
        "train": train,
        "exact_test": exact_test,
        "score": score,
        "bias": bias,
        "variance": score - bias,
    }


def _gaussian_curve(model: Model, arrays: dict[str, Any]) -> LearningCurve:
    errors, status = evaluate(gaussian_errors, model, locate(model, arrays))
    scores = errors["exact_test"], errors["score"], None
    return LearningCurve(errors["test"], errors["train"], errors["bias"], status, scores)


def _folded_curve(model: Model, arrays: dict[str, Any]) -> tuple[tuple[Array, Array], Array]:
    return evaluate(fit_errors, model, locate(model, arrays))


@jax.jit
def scores_from_exact(
    test: Array, status: Array, exact: ExactScore, t: Array
) -> tuple[Array, Array, Array]:
    """E*, the score error and their status, each with the shape of `test`."""
    exact_test, exact_status, t = (
        jnp.broadcast_to(x, test.shape) for x in (exact.test, exact.status, t)
    )
    status = first_failure(status, exact_status)
    test, exact_test, t = (stand_in(status == 0, x, 1.0) for x in (test, exact_test, t))
    score = score_error(test, exact_test, signal_and_noise(t)[1])
    return flag(status == 0, exact_test), flag(status == 0, score), status
