"""A user's own elementwise function, as an activation or a fold."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from dsmjax.numerics.flags import flag
from dsmjax.numerics.frozen import FrozenFunction, freeze
from dsmjax.numerics.quadrature.panels import REACH
from dsmjax.numerics.tracing import is_traced

from .kinks import switches
from .measurement import measure, measure_smooth
from .standardised import Standardised

_PROBE = REACH * np.linspace(-0.97, 1, 128) ** 3


@dataclasses.dataclass(frozen=True)
class OwnFunction:
    """Called as `f(constants, x)`, where `constants` are the arrays that it closed over."""

    name: str  # In brackets, so that it is never taken for one from the catalogue.
    at_point: FrozenFunction
    source: str | None = dataclasses.field(compare=False)

    def __call__(self, constants: Sequence[Array], x: Array) -> Array:
        values = jax.vmap(Partial(self.at_point, constants))(jnp.ravel(x).astype(float))
        return values.reshape(jnp.shape(x))

    def switches(self, constants: Sequence[Array], point: Array) -> Array:
        return switches(self.at_point, constants, point)

    def standardised(self, constants: list[Array], kinks: Any) -> Standardised:
        function = Partial(self, constants)
        with _naming(self.name):
            smooth = None if is_traced((constants, kinks)) else measure_smooth(jax.jit(function))
            measured = smooth or measure(function, Partial(self.switches, constants), kinks)
        return Standardised.of(self.name, function, measured)


def own_function(function: Callable[..., Any]) -> Partial:
    """`function` as it is now, whatever becomes of the variables that it reads."""
    name = f"<{getattr(function, '__name__', type(function).__name__).strip('<>')}>"
    with _naming(name):
        is_elementwise = _is_elementwise(function)
        if not is_traced(is_elementwise) and not is_elementwise:
            raise ValueError("it is not elementwise: each value depends on the other inputs")
        frozen = freeze(lambda x: jnp.asarray(function(x), float), np.float64(0))
    (constants,) = frozen.args
    if is_traced(is_elementwise):  # It cannot be refused, but NaN is reported as bad input.
        constants = [flag(is_elementwise, x) if x.dtype.kind == "f" else x for x in constants]
    return Partial(OwnFunction(name, frozen.func, _source(function)), constants)  # pyright: ignore[reportArgumentType]


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        cause = f"it is not an elementwise JAX function ({str(error).splitlines()[0]})"
        raise ValueError(f"cannot use the nonlinearity {name}: {cause}") from error
    except ValueError as error:
        raise ValueError(f"cannot use the nonlinearity {name}: {error}") from error


def _is_elementwise(function: Callable[..., Any]) -> Any:
    """Whether the probe's inner points keep their values in other places and other company."""
    inner = np.arange(len(_PROBE)) // 2 + len(_PROBE) // 4
    values, again = _evaluate(function, _PROBE), _evaluate(function, _PROBE[inner])
    xp = jnp if is_traced(values) else np
    return xp.allclose(again, xp.asarray(values)[inner], rtol=1e-6, atol=1e-12, equal_nan=True)


def _evaluate(function: Callable[..., Any], x: np.ndarray) -> Any:
    with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
        values = function(x)
    if np.ndim(values) == 0:
        raise ValueError("it is constant, or not elementwise: it returns one number for an array")
    if np.shape(values) != x.shape or np.iscomplexobj(values):
        raise ValueError(f"it must map shape {x.shape} to real numbers of that shape")
    return values


def _source(function: Callable[..., Any]) -> str | None:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # Typed at a prompt, or not written in Python.
        return None
