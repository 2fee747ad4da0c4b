"""From a test error to the score error, (test − E*)/h."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.model.data.base import AbstractData
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.deferred import Deferred
from dsmjax.numerics.flags import flag, not_negative, stand_in
from dsmjax.results import AbstractResult, Status, describe_failures, first_failure

from .exact_score import ExactScore, exact_score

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


def scores_of(data: AbstractData, test: Array, status: Array, t: Array) -> Scores:
    """The scores that go with a `test` error, put off until they are read if `data` is folded."""
    scores = Deferred(lambda: scores_from_exact(test, status, exact_score(data, t=t), t))
    return scores if not data.has_linear_score else scores.value


def score_error(test: Array, exact_test: Array, h: Array) -> Array:
    return not_negative(test - exact_test) / h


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
