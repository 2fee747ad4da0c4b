"""One Cholesky factor for several leading blocks of a matrix."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .blocks import with_diagonal


def leading_block(matrix: Array, size: Any, filler: Any = 1) -> Array:
    """The first `size` rows and columns, continued by the diagonal `filler`."""
    inside = jnp.arange(len(matrix)) < size
    diagonal = jnp.where(inside, jnp.diagonal(matrix), filler).astype(matrix.dtype)
    return with_diagonal(jnp.where(inside[:, None] & inside[None], matrix, 0), diagonal)


def _factor(matrix: Array) -> Array:
    # The transpose changes no value, and is already in LAPACK's column order.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def leading_cholesky(matrix: Array, sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """The factor of the largest positive definite block among the ascending `sizes`, and its size.

    A failed factorisation is NaN throughout, which would spoil the smaller blocks too.
    """
    candidates = jnp.asarray(np.array([0, *sizes]))

    def failed(state: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] > 0)

    def shrink(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _factor(leading_block(matrix, candidates[state[1] - 1])), state[1] - 1

    factor, index = jax.lax.while_loop(failed, shrink, (_factor(matrix), jnp.array(len(sizes))))
    return factor, candidates[index]


@leading_cholesky.defjvp
def _leading_cholesky_jvp(sizes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    size = leading_cholesky(jax.lax.stop_gradient(primals[0]), sizes)[1]
    factor, tangent = jax.jvp(lambda A: _factor(leading_block(A, size)), primals, tangents)
    return (factor, size), (tangent, np.zeros((), jax.dtypes.float0))
