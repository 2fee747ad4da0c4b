"""Keep a failed point from spoiling the values or the derivatives of any other."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


@jax.custom_jvp
def stand_in(ok: ArrayLike, value: ArrayLike, harmless: ArrayLike) -> Array:
    """`value` where `ok`, else `harmless`: put it before a formula, and `flag` after.

    Derivatives pass straight through, so that the NaN from `flag` reaches the bad input.
    """
    return jnp.where(ok, value, harmless)


@stand_in.defjvp
def _stand_in_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = stand_in(*primals)
    return result, jnp.broadcast_to(tangents[1], result.shape)


@jax.custom_jvp
def flag(ok: ArrayLike, value: ArrayLike) -> Array:
    """`value` where `ok`, else NaN. A derivative is NaN only if it uses a failed point."""
    return jnp.where(ok, value, jnp.nan)


@flag.defjvp
def _flag_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    ok, value = primals
    result = flag(ok, value)
    # Transposing a product with NaN would turn the zero cotangent of an unused point into NaN.
    # A "linear solve" with the identity is JAX's way to give a linear map its own transpose.
    tangent = jax.lax.custom_linear_solve(
        lambda x: x,
        jnp.broadcast_to(tangents[1], result.shape),
        solve=lambda _, x: jnp.where(ok, x, jnp.nan),
        transpose_solve=lambda _, x: jnp.where(ok | (x == 0), x, jnp.nan),
    )
    return result, tangent


@jax.custom_jvp
def flag_curvature(ok: ArrayLike, value: Array) -> Array:
    """`value` and its slope, but a second derivative through it is NaN unless `ok`."""
    return value


@flag_curvature.defjvp
def _flag_curvature_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    ok, value = primals
    return flag_curvature(ok, value), tangents[1] * stand_in(ok, flag(ok, 1 + 0 * value), 1.0)


def not_negative(x: Array) -> Array:
    """Remove a minus sign that only rounding can have caused."""
    return stand_in(~(x < 0), x, 0.0)
