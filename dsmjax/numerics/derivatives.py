"""Derivatives that do less work than JAX's own."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1/x, whose derivatives reuse it instead of dividing again."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result


def sparse_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> Any:
    """The tangent of `function`, with no work for the leaves whose tangent is a symbolic zero."""
    return value_and_sparse_jvp(function, primal, tangent)[1]


def value_and_sparse_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> Any:
    leaves, structure = jax.tree.flatten(primal)
    moving = {
        index: leaf
        for index, leaf in enumerate(jax.tree.leaves(tangent))
        if not isinstance(leaf, jax.custom_derivatives.SymbolicZero)
    }

    def at(moved: dict[int, Array]) -> Any:
        return function(structure.unflatten(moved.get(*item) for item in enumerate(leaves)))

    return jax.jvp(at, ({index: leaves[index] for index in moving},), (moving,))
