"""Test, train and score errors of the ridge fit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.exact import gaussian_exact_test
from dsmjax.numerics.flags import not_negative, stand_in
from dsmjax.numerics.solvers.newton import Unknowns, implicit
from dsmjax.theory.core.equations import Problem, equations, loss, state
from dsmjax.theory.core.points import Model, evaluate, locate, point_cost, prepare

from .scores import AbstractScored, Scores, score_error, scores_of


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
    if data.has_linear_score:
        return for_any_shape(_gaussian_curve, model, arrays, point_cost(model))
    (test, train), status = for_any_shape(_folded_curve, model, arrays, point_cost(model))
    return LearningCurve(test, train, None, status, scores_of(data, test, status, arrays["t"]))


def fit_errors(root: Unknowns, problem: Problem) -> tuple[Array, Array]:
    """test = ∂L/∂q and train = L − λ·∂L/∂λ, differentiated through the root."""

    def total(q: Array, ridge: Array) -> tuple[Array, Array]:
        tilted = problem._replace(q=q, ridge=ridge)
        losses = loss(implicit(equations, root, tilted), tilted)
        return losses.sum(), losses

    ridge = problem.ridge
    (by_q, by_ridge), losses = jax.grad(total, (0, 1), has_aux=True)(jnp.zeros_like(ridge), ridge)
    return by_q, not_negative(losses - ridge * by_ridge)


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
