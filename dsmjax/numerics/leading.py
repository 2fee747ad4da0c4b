"""One Cholesky factor for several leading blocks of a matrix."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def leading_block(matrix: Array, size: Any, filler: Any = 1) -> Array:
    """The first `size` rows and columns, continued by the diagonal `filler`."""
    index = jnp.arange(len(matrix))
    rest = jnp.diag(jnp.broadcast_to(filler, index.shape).astype(matrix.dtype))
    return jnp.where(jnp.maximum(index[:, None], index[None]) < size, matrix, rest)


def _factor(matrix: Array, size: Any) -> Array:
    # The transpose changes no value, and spares a copy into LAPACK's column order.
    return jax.lax.linalg.cholesky(leading_block(matrix, size).T, symmetrize_input=False)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def leading_cholesky(matrix: Array, sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """The factor of the largest positive definite block among the ascending `sizes`, and its size.

    A failed factorisation is NaN throughout, which would spoil the smaller blocks too.
    """
    candidates = jnp.asarray(np.array([0, *sizes]))

    def failed(state: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] > 0)

    def shrink(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _factor(matrix, candidates[state[1] - 1]), state[1] - 1

    untried = jnp.full_like(matrix, jnp.nan), jnp.asarray(len(candidates))
    factor, index = jax.lax.while_loop(failed, shrink, untried)
    return factor, candidates[index]


@leading_cholesky.defjvp
def _leading_cholesky_jvp(sizes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    size = leading_cholesky(jax.lax.stop_gradient(primals[0]), sizes)[1]
    factor, tangent = jax.jvp(lambda matrix: _factor(matrix, size), primals, tangents)
    return (factor, size), (tangent, np.zeros((), jax.dtypes.float0))
