"""Find where a JAX function switches between formulas, by reading its operations."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from dsmjax.numerics.quadrature.panels import REACH

# For each operation that switches, the quantities whose change of sign makes it switch.
_SWITCHES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(("max", "min", "lt", "le", "gt", "ge"), lambda a, b: [a - b]),
    **dict.fromkeys(("abs", "sign"), lambda a: [a]),
    "clamp": lambda low, x, high: [x - low, x - high],
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SCAN = np.linspace(-REACH, REACH, 4096)


class TracedFunction:
    """The operations of an elementwise function, apart from the arrays that it closes over.

    Those arrays are `constants`: as pytree leaves they stay differentiable through `jit`.
    """

    def __init__(self, jaxpr: Any, source: Callable[..., Any]) -> None:
        self._jaxpr, self.source = jaxpr, source

    def __call__(self, constants: Sequence[Array], x: Array) -> Array:
        def at(point: Array) -> Array:
            return jax.core.eval_jaxpr(self._jaxpr, constants, point)[0]  # pyright: ignore[reportAttributeAccessIssue]

        return jax.vmap(at)(jnp.ravel(x).astype(float)).reshape(jnp.shape(x))

    def switches(self, constants: Sequence[Array], point: Array) -> Array:
        """Every quantity whose change of sign near `point` would switch a formula."""
        found: list[Any] = []
        _walk(self._jaxpr, constants, [point], found)
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, found)])

    def __reduce__(self) -> tuple[Any, ...]:
        return _retrace, (self.source,)


def trace(function: Callable[..., Any]) -> tuple[TracedFunction, list[Array]]:
    # A fresh lambda, or JAX would reuse a trace made before the function's globals changed.
    closed = jax.make_jaxpr(lambda x: jnp.asarray(function(x), float))(np.float64(0))
    return TracedFunction(closed.jaxpr, function), [jnp.asarray(c) for c in closed.consts]


def _retrace(function: Callable[..., Any]) -> TracedFunction:
    return trace(function)[0]


def _walk(jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Any], found: list[Any]) -> Any:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        primitive, arguments = equation.primitive, read(equation.invars)
        if primitive.name in _SWITCHES and jnp.result_type(*arguments).kind == "f":
            found.extend(_SWITCHES[primitive.name](*map(jnp.asarray, arguments)))
        if primitive.name in _CALLS:
            inner = equation.params[_CALLS[primitive.name]]
            results = _walk(inner.jaxpr, inner.consts, arguments, found)
        else:
            results = primitive.bind(*arguments, **equation.params)
            results = results if primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def find_kinks(switches: Callable[[Array], Array], capacity: int) -> Array:
    """The first `capacity` points where one of `switches` changes sign, padded with REACH.

    The points move with the function's parameters, so derivatives of a jump come out right.
    """
    positive = jax.vmap(switches)(jnp.asarray(_SCAN)) > 0
    flips = positive[:-1] != positive[1:]
    cells, which = jnp.nonzero(flips, size=capacity)

    def locate(cell: Array, index: Array) -> Array:
        def switch(x: Array) -> Array:
            return switches(x)[index]

        def halve(step: Array, left: Array) -> Array:
            middle = left + (_SCAN[1] - _SCAN[0]) * 0.5**step
            return jnp.where((switch(middle) > 0) == positive[cell, index], middle, left)

        root = jax.lax.stop_gradient(jax.lax.fori_loop(1, 56, halve, jnp.asarray(_SCAN)[cell]))
        for _ in range(2):  # Each Newton step doubles the order to which derivatives are exact.
            value, slope = jax.jvp(switch, (root,), (jnp.ones(()),))
            step = value / jnp.where(slope == 0, 1, slope)
            root -= step - jax.lax.stop_gradient(step)
        return root

    return jnp.where(jnp.arange(capacity) < flips.sum(), jax.vmap(locate)(cells, which), REACH)
