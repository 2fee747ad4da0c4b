"""Piecewise polynomials, evaluated at many points."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .derivatives import sparse_jvp
from .elementary import shared


def to_monomials(chebyshev: Any) -> Any:
    """Coefficients of powers, along the last axis. Accurate if they fall by 2.5 or more a step."""
    return chebyshev @ _chebyshev_to_monomials(chebyshev.shape[-1])


@functools.cache
def _chebyshev_to_monomials(count: int) -> np.ndarray:
    rows = np.eye(count)
    for k in range(2, count):
        rows[k] = 2 * np.roll(rows[k - 1], 1) - rows[k - 2]
    return rows


def look_up(values: Any, index: Int[Array, "*shape"]) -> Array:
    """`values[index]`, without the cost of handling an index out of range."""
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def find_piece(
    edges: Float[Array, " edge"], x: Float[Array, "*shape"], unroll: bool = True
) -> Int[Array, "*shape"]:
    """Which interval of the `edges` holds x, or is nearest. `searchsorted` takes 7× as long.

    Unrolled, the search is quicker on many points. As a loop, it compiles sooner.
    """
    last = len(edges) - 2
    # Each stride is half of what remains, so together they just reach the last piece.
    strides = jnp.array([((last >> k) + 1) // 2 for k in range(last.bit_length())], np.int32)

    def halve(piece: Array, stride: Array) -> tuple[Array, None]:
        return piece + jnp.where(x > look_up(edges, piece + stride), stride, 0), None

    return jax.lax.scan(halve, jnp.zeros(x.shape, np.int32), strides, unroll=unroll)[0]


def _horner(
    coefficients: Float[Array, "power piece"],
    piece: Int[Array, "*shape"],
    x: Float[Array, "*shape"],
) -> Float[Array, "*shape"]:
    """Σ_k coefficients[k, piece]·x^k."""
    total = jnp.zeros_like(x)
    for row in reversed(jnp.unstack(coefficients)):
        total = _step(piece, x, total, row)
    return shared(total)


@jax.jit  # So that it is traced once, not once per power.
def _step(
    piece: Int[Array, "*shape"],
    x: Float[Array, "*shape"],
    total: Float[Array, "*shape"],
    row: Float[Array, " piece"],
) -> Array:
    return total * x + look_up(row, piece)


piecewise_polynomial = jax.custom_jvp(_horner)


def _piecewise_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The slope is another polynomial, which compiles far faster than the chain rule."""
    coefficients, piece, x = primals
    slope = piecewise_polynomial(
        coefficients[1:] * np.arange(1, len(coefficients))[:, None], piece, x
    )
    change = sparse_jvp(
        lambda p: _horner(p[0], piece, x) + slope * p[1], primals[::2], tangents[::2]
    )
    return piecewise_polynomial(*primals), change


piecewise_polynomial.defjvp(_piecewise_jvp, symbolic_zeros=True)
