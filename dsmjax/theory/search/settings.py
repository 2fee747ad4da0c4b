"""What the searches share: settings that each have one or several times, and E* at those."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import checked, common_shape
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.solvers.newton import Unknowns
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import first_failure
from dsmjax.theory.core.points import (
    Model,
    Points,
    evaluate,
    given_status,
    locate,
    point_cost,
    prepare,
)
from dsmjax.theory.exact_score import exact_score
from dsmjax.theory.learning_curve import fit_errors
from dsmjax.theory.scores import score_error


class Settings(NamedTuple):
    """Arrays that broadcast. `t` and E* have one more axis, in front, for a setting's times."""

    numbers: dict[str, Any]
    t: Any
    exact_test: Any
    exact_status: Any

    def columns(self) -> tuple[dict[str, Any], list[list[Any]]]:
        """The settings as arrays that all broadcast, with one of its own for each time."""
        timed = (x if is_traced(x) else np.asarray(x) for x in self[1:])
        return self.numbers, [list(x.astype(float)) for x in timed]

    @classmethod
    def from_columns(cls, columns: tuple[dict[str, Any], list[list[Any]]]) -> "Settings":
        numbers, (t, exact_test, status) = columns[0], map(jnp.stack, columns[1])
        return cls(numbers, t, exact_test, status.astype(np.int8))

    def one_by_one(self) -> tuple[tuple[int, ...], list["Settings"]]:
        """The shape that concrete settings broadcast to, and each of them alone."""
        shape = np.broadcast_shapes(common_shape(self.numbers), self.exact_test.shape[1:])
        numbers = {name: np.broadcast_to(x, shape) for name, x in self.numbers.items()}
        timed = [np.broadcast_to(x, (len(self.t), *shape)) for x in self[1:]]
        return shape, [
            Settings(
                {name: x[index] for name, x in numbers.items()}, *(x[:, *index] for x in timed)
            )
            for index in np.ndindex(shape)
        ]


def prepare_settings(
    data: AbstractData, activation: NonlinearityLike, t: Any, times: Any, **numbers: Any
) -> tuple[Model, Settings]:
    """As `prepare`, for either `t` or `times`. E* is solved here, once per (t, ψ_D)."""
    if (t is None) == (times is None):
        raise ValueError("give either t, or times for a bound that holds at all of them")
    model, arrays = prepare(data, activation, **({"t": t} if times is None else {}), **numbers)
    if times is None:
        times = arrays.pop("t")[None]
    else:
        times = checked("times", times)
        if times.ndim != 1 or not times.size:
            raise ValueError(f"times must be one non-empty list, got shape {times.shape}")
    missing = max(len(common_shape(arrays)) + 1 - times.ndim, 0)
    times = times.reshape(len(times), *(1,) * missing, *times.shape[1:])
    exact = exact_score(data, t=times)
    return model, Settings(arrays, times, exact.test, exact.status)


def map_settings(function: Callable[[Points, Array], Any], model: Model, settings: Settings) -> Any:
    """Inside `jit`, apply `function(points, exact_test)` to blocks of shape (times, settings)."""
    count = len(settings.t)
    timed = settings.t, settings.exact_test, settings.exact_status
    # Several times are looked up block by block, so that they are never copied per setting.
    keys = [x[0] if count == 1 else jnp.arange(x[0].size).reshape(x.shape[1:]) for x in timed]

    def block(arguments: tuple[dict[str, Array], list[Array]]) -> Any:
        numbers, keys = arguments
        t, exact_test, exact_status = (
            key[None] if count == 1 else x.reshape(count, -1)[:, key]
            for x, key in zip(timed, keys, strict=True)
        )
        points = locate(model, numbers | {"t": t})
        status = first_failure(given_status(model, points), exact_status)
        points = points._replace(status=status)
        points = jax.tree.map(lambda x: jnp.broadcast_to(x, t.shape), points)
        return function(points, stand_in(exact_status == 0, exact_test, 1.0))

    return map_points(block, (settings.numbers, keys), point_cost(model) * count)


def solve_test(model: Model, points: Points, **changed: Any) -> tuple[Array, Unknowns, Array]:
    """The test error, the root and the status at `points`, with some numbers `changed`."""
    points = points._replace(numbers=points.numbers | changed)
    (test, root), status = evaluate(lambda x, p: (fit_errors(x, p)[0], x), model, points)
    return test, root, status


def worst_error(test: Array, exact_test: Array, h: Array) -> Array:
    """The largest h²·(score error) among each setting's times."""
    return (h**2 * score_error(test, exact_test, h)).max(0)


def check_order(arrays: Mapping[str, Any], low: str, high: str) -> None:
    """Refuse concrete limits that are the wrong way round."""
    limits = arrays[low], arrays[high]
    if not is_traced(limits) and np.any(wrong := limits[0] > limits[1]):
        first, second = (np.broadcast_to(x, wrong.shape)[wrong][0] for x in limits)
        raise ValueError(f"{low} must not exceed {high}, got {first:g} and {second:g}")
