"""Find where a JAX function switches between formulas, by reading its operations."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from dsmjax.numerics.frozen import FrozenFunction
from dsmjax.numerics.quadrature.panels import REACH

# For each operation that switches, the quantities whose change of sign makes it switch.
_SWITCHES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(("max", "min", "lt", "le", "gt", "ge"), lambda a, b: [a - b]),
    **dict.fromkeys(("abs", "sign"), lambda a: [a]),
    "clamp": lambda low, x, high: [x - low, x - high],
}
_SCAN = np.linspace(-REACH, REACH, 4096)


def switches(
    function: FrozenFunction, constants: Sequence[Array], point: Scalar
) -> Float[Array, " switch"]:
    """Every quantity whose change of sign near `point` would switch a formula."""
    found = [jnp.zeros(0)]

    def observe(name: str, operands: list[Any]) -> None:
        if name in _SWITCHES and jnp.result_type(*operands).kind == "f":
            found.extend(map(jnp.ravel, _SWITCHES[name](*map(jnp.asarray, operands))))

    function.listing.run(*constants, point, observe=observe)
    return jnp.concatenate(found)


def find_kinks(
    switches: Callable[[Scalar], Float[Array, " switch"]], capacity: int
) -> Float[Array, " capacity"]:
    """The first `capacity` points where one of `switches` changes sign, padded with REACH.

    The points move with the function's parameters, so derivatives of a jump come out right.
    """
    positive = jax.vmap(switches)(jnp.asarray(_SCAN)) > 0
    flips = positive[:-1] != positive[1:]
    cells, which = jnp.nonzero(flips, size=capacity)

    def locate(cell: Scalar, index: Scalar) -> Scalar:
        def switch(x: Scalar) -> Scalar:
            return switches(x)[index]

        def halve(step: Scalar, left: Scalar) -> Scalar:
            middle = left + (_SCAN[1] - _SCAN[0]) * 0.5**step
            return jnp.where((switch(middle) > 0) == positive[cell, index], middle, left)

        root = jax.lax.stop_gradient(jax.lax.fori_loop(1, 56, halve, jnp.asarray(_SCAN)[cell]))
        for _ in range(2):  # Each Newton step doubles the order to which derivatives are exact.
            value, slope = jax.jvp(switch, (root,), (jnp.ones(()),))
            step = value / jnp.where(slope == 0, 1, slope)
            root -= step - jax.lax.stop_gradient(step)
        return root

    return jnp.where(jnp.arange(capacity) < flips.sum(), jax.vmap(locate)(cells, which), REACH)
