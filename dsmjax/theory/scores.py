"""From a test error to the score error."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.tasks import Results, Task
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.exact import gaussian_exact_test, score_error
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag, not_negative, stand_in
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless

from .core.errors import CoreErrors
from .points import Model, Points, as_list, spectrum_at

SCORES = ("score", "exact_test", "bias", "variance")
_EXACT_TOLERANCE = 1e-6  # An exact score that needs quadrature is this accurate at least.
_MOST_TIMES = 10_000  # At which a plain call solves for an exact score that is not linear.


def linear_exact_test(model: Model, points: Points) -> Array:
    """E*, if the exact score is linear."""
    return as_list(lambda x: gaussian_exact_test(spectrum_at(model, x), x["a2"], x["h"]), points)


def with_scores(errors: CoreErrors, model: Model, points: Points) -> Results:
    """The errors, and `SCORES` for a linear exact score:

    score = (test − E*)/h        bias = (Σ_r b_r − E*)/h        variance = (test − Σ_r b_r)/h
    """
    (test, train, mean_fit, fluctuation), h = errors, points["h"]
    exact_test = linear_exact_test(model, points)
    score, bias = (not_negative(score_error(x, exact_test, h)) for x in (test, mean_fit))
    scores = score, exact_test, bias, fluctuation / h
    return {"test": test, "train": train} | dict(zip(SCORES, scores, strict=True))


def flagged(values: Results, status: Array) -> Results:
    """`values`, NaN where they have failed, and the status."""
    return {name: flag(status == 0, x) for name, x in values.items()} | {"status": status}


def run_with_scores(task: Task, data: AbstractData, score: bool) -> dict[str, Any]:
    """Run a task whose kernel gives `with_scores`, and put right those that do not apply."""
    if score and data.has_linear_score:
        return task.run()
    t = task.points["t"]
    if score and not is_traced(t) and t.size > _MOST_TIMES and np.unique(t).size > _MOST_TIMES:
        raise ValueError(
            f"the exact score of these data is solved at each t, and at most at {_MOST_TIMES:,}; "
            "pass score=False for the test and train errors alone, or use sweep"
        )
    values: dict[str, Any] = {name: None if name in SCORES else x for name, x in task.run().items()}
    if score:
        exact = data.exact_score(t)
        values |= with_exact_test(values["test"], values["status"], exact.test, exact.status, t)
    return values


@jax.jit
def with_exact_test(
    test: Array, status: Array, exact_test: Array, exact_status: Array, t: Array
) -> Results:
    """The score error for a given E*. Where only E* has failed, `test` is still right."""
    exact_test, exact_status, t = jnp.broadcast_arrays(exact_test, exact_status, t, test)[:3]
    is_possible = ~(test < exact_test - _EXACT_TOLERANCE)
    status = first_failure(status, exact_status, unless(is_possible, Status.INCONSISTENT))
    test, exact_test, t = (stand_in(status == 0, x, 1.0) for x in (test, exact_test, t))
    score = not_negative(score_error(test, exact_test, signal_and_noise(t)[1]))
    return flagged({"exact_test": exact_test, "score": score}, status)
