"""Symmetric matrices held as their lower triangle, and their Cholesky factors.

What lies above the diagonal is finite and never read. BLAS counts in columns, so it sees each
matrix transposed: as an upper triangle, its default.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from .blas import on_cpu

# A GPU would otherwise round float32 to 10 bits.
_matmul = functools.partial(jnp.matmul, precision="highest")


def mirror(lower: Array) -> Array:
    """The whole matrix."""
    return jnp.where(jnp.tri(len(lower), dtype=bool), lower, lower.T)


def with_diagonal(matrix: Array, diagonal: Array) -> Array:
    index, diagonal = jnp.arange(len(matrix)), diagonal.astype(matrix.dtype)
    return matrix.at[index, index].set(diagonal, indices_are_sorted=True, unique_indices=True)


def leading_rows(matrix: Array, size: Any) -> Array:
    """The first `size` rows, continued by zeros."""
    return jnp.where((jnp.arange(len(matrix)) < size)[:, None], matrix, 0)


def leading_block(lower: Array, size: Any, filler: Any = 1, shift: Any = 0) -> Array:
    """The first `size` rows and columns of A + `shift`·I, continued by the diagonal `filler`."""
    diagonal = jnp.where(jnp.arange(len(lower)) < size, jnp.diagonal(lower) + shift, filler)
    return with_diagonal(leading_rows(lower, size), diagonal)


def _gemm(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    gemm: Any = get_blas_funcs("gemm", dtype=total.dtype)
    gemm(1.0, right.T, left.T, beta=1.0, c=total.T, trans_a=True, overwrite_c=True)


@on_cpu(_gemm)
def _add_inner(total: Array, left: Array, right: Array) -> Array:
    return total + _matmul(left, right.T)


def inner(left: Array, right: Array) -> Array:
    """left·rightᵀ."""
    return _add_inner(jnp.zeros((len(left), len(right)), left.dtype), left, right)


def _syrk(total: np.ndarray, rows: np.ndarray) -> None:
    syrk: Any = get_blas_funcs("syrk", dtype=total.dtype)
    syrk(1.0, rows.T, beta=1.0, c=total.T, trans=True, overwrite_c=True)


@on_cpu(_syrk)
def add_gram(total: Array, rows: Array) -> Array:
    """total + rows·rowsᵀ."""
    return total + _matmul(rows, rows.T)


def gram(rows: Array) -> Array:
    return add_gram(jnp.zeros((len(rows), len(rows)), rows.dtype), rows)


def _multiply(lower: np.ndarray, other: np.ndarray) -> None:
    for start in range(0, len(lower), 32):
        rows, columns = slice(start, start + 32), slice(start + 32)
        lower[rows, columns] *= other[rows, columns]


@on_cpu(_multiply)
def multiply(lower: Array, other: Array) -> Array:
    """The product entry by entry."""
    return lower * other


def _trmm(columns: np.ndarray, lower: np.ndarray, size: np.ndarray) -> None:
    trmm: Any = get_blas_funcs("trmm", dtype=lower.dtype)
    trmm(1.0, lower[:size].T, columns[:size].T, side=True, overwrite_b=True)


@on_cpu(_trmm)
def _triangle_times(columns: Array, lower: Array, size: Array) -> Array:
    return leading_rows(_matmul(jnp.tril(lower), columns), size)


def quadratic_terms(lower: Array, columns: Array, size: Array) -> Array:
    """An array Q with Σ X∘Q = tr XᵀAX, where the `columns` X are 0 from row `size` on."""
    half = _triangle_times(columns.astype(lower.dtype), lower, size)
    return 2 * half - jnp.diagonal(lower)[:, None] * columns


def _trtrs(sides: np.ndarray, factor: np.ndarray, size: np.ndarray, forward: bool) -> None:
    trtrs: Any = get_lapack_funcs("trtrs", dtype=factor.dtype)
    sides[:size] = trtrs(factor[:size].T, sides, trans=forward)[0][:size]


@on_cpu(lambda sides, factor: _trtrs(sides, factor, np.array(len(factor)), forward=True))
def solve_forward(sides: Array, factor: Array) -> Array:
    """L⁻¹·sides."""
    return solve_triangular(factor, sides, lower=True)


@on_cpu(functools.partial(_trtrs, forward=False))
def solve_backward(sides: Array, factor: Array, size: Array) -> Array:
    """L⁻ᵀ·sides, where `sides` are 0 from row `size` on. So is the result."""
    return solve_triangular(factor, sides, lower=True, trans="T")


def _potrf(lower: np.ndarray) -> None:
    potrf: Any = get_lapack_funcs("potrf", dtype=lower.dtype)
    if potrf(lower.T, clean=False, overwrite_a=True)[1]:
        lower.fill(np.nan)


@on_cpu(_potrf)
def _cholesky(lower: Array) -> Array:
    return jax.lax.linalg.cholesky(mirror(lower), symmetrize_input=False)


def _factor_leading(lower: Array, shift: Array, size: Any) -> Array:
    return _cholesky(leading_block(lower, size, shift=shift))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def leading_cholesky(lower: Array, shift: Array, sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """The factor of the largest positive definite block of A + `shift`·I, and its size.

    The candidates are the ascending `sizes`. A failed factorisation is NaN throughout, which
    would spoil the smaller blocks too.
    """
    candidates = jnp.asarray(np.array([0, *sizes]))

    def failed(state: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] > 0)

    def shrink(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _factor_leading(lower, shift, candidates[state[1] - 1]), state[1] - 1

    whole = _factor_leading(lower, shift, sizes[-1])
    factor, index = jax.lax.while_loop(failed, shrink, (whole, jnp.array(len(sizes))))
    return factor, candidates[index]


@leading_cholesky.defjvp
def _leading_cholesky_jvp(sizes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    size = leading_cholesky(*jax.lax.stop_gradient(primals), sizes)[1]
    factor, tangent = jax.jvp(functools.partial(_factor_leading, size=size), primals, tangents)
    return (factor, size), (tangent, np.zeros((), jax.dtypes.float0))
