"""A bound on h²·(score error), at one time per setting or at a list of times for all."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import checked
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.exact import score_error
from dsmjax.numerics.flags import not_negative, stand_in
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import first_failure
from dsmjax.theory.points import Model, Points, as_list, locate, prepare
from dsmjax.theory.scores import linear_exact_test

Shared = tuple[Model, Any]  # With the list of times, or None.


def bound_task(
    function: Callable[[Shared, Any], Results],
    data: AbstractData,
    activation: NonlinearityLike,
    t: Any = None,
    times: Any = None,
    **given: Any,
) -> Task:
    """The task of an `at_all_times` kernel. If E* is not linear, it still needs `with_exact`."""
    if (t is None) == (times is None):
        raise ValueError("give either t, or times for a bound that holds at all of them")
    if times is not None:
        times = checked("times", times)
        if times.ndim != 1 or not times.size:
            raise ValueError(f"times must be one non-empty list, got shape {times.shape}")
    model, numbers = prepare(data, activation, **({"t": t} if times is None else {}), **given)
    # A walk carries three numbers for each time.
    cost = max(model.cost, 3) * (1 if times is None else len(times))
    return Task(PointKernel(function, cost, is_uneven=True), (model, times), numbers)


def with_exact(task: Task, tests: Iterable[Any], statuses: Iterable[Any]) -> Task:
    """`task`, given E* and its status at each of its times."""
    given = {"exact_test": list(tests), "exact_status": [x.astype(float) for x in statuses]}
    return task._replace(points=task.points | given)


def with_solved_exact(task: Task, data: AbstractData) -> Task:
    """E* is solved here, once for each time and each of the data's ratios."""
    if data.has_linear_score:
        return task
    times, rank = task.shared[1], max(map(np.ndim, [0, *data.ratios.values()]))
    exact = data.exact_score(task.points["t"] if times is None else times.reshape(-1, *[1] * rank))
    parts = [x[None] if times is None else x for x in (exact.test, exact.status)]
    return with_exact(task, *(parts if is_traced(parts) else map(np.asarray, parts)))


def at_all_times(function: Callable[[Model, Points], Results]) -> Callable[[Shared, Any], Results]:
    """Make a kernel from a function of points of shape (times, settings), which hold E* too."""

    @functools.wraps(function)
    def kernel(shared: Shared, numbers: Any) -> Results:
        return as_list(lambda settings: function(shared[0], _points(*shared, settings)), numbers)

    return kernel


def _points(model: Model, times: Any, settings: Any) -> Points:
    numbers = {name: jnp.atleast_2d(jnp.asarray(x)) for name, x in settings.items()}
    exact_test, exact_status = numbers.pop("exact_test", None), numbers.pop("exact_status", 0)
    points = locate(model, numbers if times is None else numbers | {"t": times[:, None]})
    if exact_test is None:
        exact_test = linear_exact_test(model, points)
    points["status"] = first_failure(points["status"], exact_status)
    points["exact_test"] = stand_in(points["status"] == 0, exact_test, 1.0)
    return dict(zip(points, jnp.broadcast_arrays(*points.values()), strict=True))


def worst_error(test: Array, points: Points) -> Array:
    """The largest h²·(score error) among each setting's times."""
    h = points["h"]
    return (h**2 * not_negative(score_error(test, points["exact_test"], h))).max(0)
