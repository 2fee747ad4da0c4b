"""Cheaper forms of the elementary functions in the solver's inner loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .derivatives import value_and_sparse_jvp


@jax.custom_jvp
def rough_log_ratio(left: Array, right: Array) -> Array:
    """log(left/right): exact near 0, within 2% up to ±2, and levelling off at about ±3.4.

    Its derivative is that of the true logarithm.
    """
    if jnp.iscomplexobj(left):
        return jnp.log(left / right)
    z = (left - right) / (left + right)
    return z * (2 + z**2 * (2 / 3 + z**2 * (2 / 5 + z**2 * (2 / 7))))


@rough_log_ratio.defjvp
def _log_ratio_jvp(sides: Any, changes: Any) -> tuple[Array, Array]:
    (left, right), (of_left, of_right) = sides, changes
    return rough_log_ratio(left, right), (of_left * right - of_right * left) * (1 / (left * right))


def rough_exp(x: Array) -> Array:
    """exp(x): exact near 0, and within 7% up to ±8."""
    if jnp.iscomplexobj(x):
        return jnp.exp(x)
    growth = x * (1 / 16 + x * (1 / 512 + x * (1 / 24576)))  # expm1(x/16)
    for _ in range(4):
        growth *= 2 + growth
    return 1 + growth


def once_if_constant(function: Callable[[Any, Array], Any]) -> Callable[[Any, Array], Any]:
    """An elementwise `function(common, x)`, done once if a short vector `x` is constant."""

    @jax.custom_jvp
    def either(common: Any, x: Array) -> Any:
        def once() -> Any:
            return jax.tree.map(lambda y: jnp.broadcast_to(y, x.shape), function(common, x[:1]))

        return jax.lax.cond((x == x[0]).all(), once, lambda: function(common, x))

    rule = functools.partial(value_and_sparse_jvp, lambda arguments: function(*arguments))
    either.defjvp(rule, symbolic_zeros=True)
    return lambda common, x: (either if x.ndim == 1 and 1 < len(x) < 512 else function)(common, x)


def in_one_pass(values: Sequence[Array]) -> list[Array]:
    """`shared`, in one loop for each pair of real arrays.

    A loop of XLA's has one result, so two arrays would each repeat the work, or pass it through
    memory. As the parts of one complex array they do neither.
    """
    if len(values) < 2 or jnp.iscomplexobj(values[0]):
        return shared(list(values))
    packed = shared(jax.lax.complex(values[0], values[1]))
    return [packed.real, packed.imag, *in_one_pass(values[2:])]


def shared(values: Any) -> Any:
    """Compute `values` once.

    XLA would otherwise repeat cheap-looking work for each use, which slows the solver and
    multiplies the time that its higher derivatives take to compile.
    """
    return jax.lax.optimization_barrier(values)
