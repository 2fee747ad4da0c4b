"""Turn a user's function into a `Nonlinearity`, and remember it for the next call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from dsmjax.numerics.quadrature.panels import REACH
from dsmjax.numerics.tracing import immediately, is_traced
from dsmjax.results import Status, first_failure, unless

from .kinks import trace
from .measurement import FINE_EDGES, measure, measure_smooth
from .nonlinearity import Nonlinearity

_PROBE = REACH * np.linspace(-0.97, 1, 128) ** 3
_MOST_REMEMBERED = 64


class _Entry(NamedTuple):
    nonlinearity: Nonlinearity
    landmarks: np.ndarray  # Beside its kinks and sharp features, which the probe may straddle.
    values: Any


_remembered: dict[Any, _Entry] = {}


def from_function(function: Callable[..., Any], kinks: Any) -> Nonlinearity:
    """Standardise `function`, or recall it.

    It is recognised by its values as well as its code, because in a notebook a variable that
    it reads may have changed since the last call.
    """
    # In brackets, so that a function's name is never taken for one from the catalogue.
    name = f"<{getattr(function, '__name__', type(function).__name__).strip('<>')}>"
    try:
        values = _evaluate(function, _PROBE)
        if is_traced((values, kinks)):
            traced, constants = trace(function)
            measured = measure(traced, constants, kinks)
            status = unless(_is_elementwise(function, values, jnp), Status.BAD_INPUT)
            measured = measured._replace(status=first_failure(status, measured.status))
            return Nonlinearity.of(name, Partial(traced, constants), measured, kinks)
        code = getattr(function, "__code__", type(function))
        key = code, name, np.asarray(values).tobytes(), kinks.tobytes()
        entry = _remembered.get(key)
        if entry is None or not _still_holds(entry, function):
            if not _is_elementwise(function, values, np):
                raise ValueError("it is not elementwise: each value depends on the other inputs")
            with immediately():
                entry = _remembered[key] = _build(name, function, kinks)
            if len(_remembered) > _MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]
        return entry.nonlinearity
    except TypeError as error:
        cause = f"it is not an elementwise JAX function ({str(error).splitlines()[0]})"
        raise ValueError(f"cannot use the nonlinearity {name}: {cause}") from error
    except ValueError as error:
        raise ValueError(f"cannot use the nonlinearity {name}: {error}") from error


def _evaluate(function: Callable[..., Any], x: np.ndarray) -> Any:
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        values = function(x)
    if np.ndim(values) == 0:
        raise ValueError("it is constant, or not elementwise: it returns one number for an array")
    if np.shape(values) != x.shape or np.iscomplexobj(values):
        raise ValueError(f"it must map shape {x.shape} to real numbers of that shape")
    return values


def _is_elementwise(function: Callable[..., Any], values: Any, xp: Any) -> Any:
    """Whether the probe's inner points keep their `values` in other places and other company."""
    inner = np.arange(len(_PROBE)) // 2 + len(_PROBE) // 4
    again = _evaluate(function, _PROBE[inner])
    return xp.allclose(again, xp.asarray(values)[inner], rtol=1e-6, atol=1e-12, equal_nan=True)


def _still_holds(entry: _Entry, function: Callable[..., Any]) -> bool:
    if not entry.landmarks.size:
        return True
    return np.array_equal(_evaluate(function, entry.landmarks), entry.values, equal_nan=True)


def _build(name: str, function: Callable[..., Any], kinks: np.ndarray) -> _Entry:
    traced, constants = trace(function)
    converted = Partial(traced, constants)
    measured = measure_smooth(jax.jit(converted)) or measure(traced, constants, kinks)
    result = Nonlinearity.of(name, converted, measured, kinks)
    if measured.edges is FINE_EDGES:
        return _Entry(result, np.zeros(0), None)
    landmarks = np.concatenate([measured.kinks - 1e-13, measured.kinks + 1e-13, measured.edges])
    return _Entry(result, landmarks, _evaluate(function, landmarks))
