"""Cheaper forms of the elementary functions in the solver's inner loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1/x, whose derivatives reuse it instead of dividing again."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = reciprocal(*primals)
    return result, -(tangents[0] * result) * result


def rough_log_ratio(left: Array, right: Array) -> Array:
    """log(left/right): exact near 0, within 2% up to ±2, and levelling off at about ±3.4."""
    if jnp.iscomplexobj(left):
        return jnp.log(left / right)
    z = (left - right) / (left + right)
    return z * (2 + z**2 * (2 / 3 + z**2 * (2 / 5 + z**2 * (2 / 7))))


def rough_exp(x: Array) -> Array:
    """exp(x): exact near 0, and within 7% up to ±8."""
    if jnp.iscomplexobj(x):
        return jnp.exp(x)
    growth = x * (1 / 16 + x * (1 / 512 + x * (1 / 24576)))  # expm1(x/16)
    for _ in range(4):
        growth *= 2 + growth
    return 1 + growth


def shared(values: Any) -> Any:
    """Compute `values` once.

    XLA would otherwise repeat cheap-looking work for each use, which slows the solver and
    multiplies the time that its higher derivatives take to compile.
    """
    return jax.lax.optimization_barrier(values)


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
