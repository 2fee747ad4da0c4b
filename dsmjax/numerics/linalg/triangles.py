"""Symmetric matrices held as their lower triangle, and their factorisations.

What lies above the diagonal is finite and never read.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from . import routines
from .blas import unbatched, with_blas

Lower = Float[Array, "p p"]
Rows = Float[Array, "p k"]
Size = Int[ArrayLike, ""]

# A GPU would otherwise round float32 to 10 bits.
_matmul = functools.partial(jnp.matmul, precision="highest")


def mirror(lower: Lower) -> Float[Array, "p p"]:
    """The whole matrix."""
    # A choice between `lower` and its transpose crashes JAX 0.10's compiler at some sizes.
    half = jnp.tril(lower) - jnp.diag(jnp.diagonal(lower)) / 2
    return half + half.T


def with_diagonal(lower: Lower, diagonal: Float[Array, " p"]) -> Lower:
    index, diagonal = jnp.arange(len(lower)), diagonal.astype(lower.dtype)
    return lower.at[index, index].set(diagonal, indices_are_sorted=True, unique_indices=True)


def leading_rows(matrix: Rows, size: Size) -> Rows:
    """The first `size` rows, continued by zeros."""
    return jnp.where((jnp.arange(len(matrix)) < size)[:, None], matrix, 0)


def leading_block(lower: Lower, size: Size, filler: ArrayLike = 1, shift: ArrayLike = 0) -> Lower:
    """The first `size` rows and columns of A + `shift`·I, continued by the diagonal `filler`."""
    diagonal = jnp.where(jnp.arange(len(lower)) < size, jnp.diagonal(lower) + shift, filler)
    return with_diagonal(leading_rows(lower, size), diagonal)


@with_blas(routines.add_inner)
def _add_inner(total: Float[Array, "p q"], left: Rows, right: Float[Array, "q k"]) -> Array:
    return total + _matmul(left, right.T)


def inner(left: Rows, right: Float[Array, "q k"]) -> Float[Array, "p q"]:
    """left·rightᵀ."""
    return _add_inner(jnp.zeros((len(left), len(right)), left.dtype), left, right)


@with_blas(routines.add_gram)
def add_gram(total: Lower, rows: Rows) -> Lower:
    """total + rows·rowsᵀ."""
    return total + _matmul(rows, rows.T)


def gram(rows: Rows) -> Lower:
    return add_gram(jnp.zeros((len(rows), len(rows)), rows.dtype), rows)


@with_blas(routines.multiply)
def multiply(lower: Lower, other: Lower) -> Lower:
    """The product entry by entry."""
    return lower * other


@with_blas(routines.triangle_times)
def _triangle_times(columns: Rows, lower: Lower, size: Size) -> Rows:
    return leading_rows(_matmul(jnp.tril(lower), columns), size)


def quadratic_terms(lower: Lower, columns: Rows, size: Size) -> Rows:
    """An array Q with Σ X∘Q = tr XᵀAX, where the `columns` X are 0 from row `size` on."""
    half = _triangle_times(columns.astype(lower.dtype), lower, size)
    return 2 * half - jnp.diagonal(lower)[:, None] * columns


@with_blas(functools.partial(routines.solve, forward=True))
@unbatched
def solve_forward(sides: Rows, factor: Lower) -> Rows:
    """L⁻¹·sides."""
    return solve_triangular(factor, sides, lower=True)


@with_blas(functools.partial(routines.solve, forward=False))
@unbatched
def solve_backward(sides: Rows, factor: Lower, size: Size) -> Rows:
    """L⁻ᵀ·sides, where `sides` are 0 from row `size` on. So is the result."""
    return solve_triangular(factor, sides, lower=True, trans="T")


@unbatched
def eigenvectors(lower: Lower) -> tuple[Float[Array, " p"], Float[Array, "p p"]]:
    """The eigenvalues, ascending, and their vectors as columns."""
    return tuple(jnp.linalg.eigh(mirror(lower), symmetrize_input=False))  # pyright: ignore[reportReturnType]


@with_blas(routines.cholesky)
@unbatched
def _small_cholesky(lower: Lower) -> Lower:
    return jax.lax.linalg.cholesky(mirror(lower), symmetrize_input=False)


def cholesky(lower: Lower) -> Lower:
    """L with LLᵀ = A. Its last entry is NaN if there is none.

    A large A is halved here, not in `routines`, because JAX's own factorisation, which
    derivatives use, calls the same LAPACK.
    """
    if len(lower) <= routines.MOST_ROWS:
        return _small_cholesky(lower)
    half = len(lower) // 2
    top = cholesky(lower[:half, :half])
    side = solve_forward(lower[half:, :half].T, top).T
    bottom = cholesky(lower[half:, half:] - gram(side))
    return lower.at[:half, :half].set(top).at[half:, :half].set(side).at[half:, half:].set(bottom)


def _factor_leading(lower: Lower, shift: ArrayLike, size: Size) -> Lower:
    return cholesky(leading_block(lower, size, shift=shift))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def leading_cholesky(lower: Lower, shift: ArrayLike, sizes: tuple[int, ...]) -> tuple[Lower, Array]:
    """The factor of the largest positive definite block of A + `shift`·I, and its size.

    The candidates are the ascending `sizes`. A failed factorisation is NaN throughout, which
    would spoil the smaller blocks too.
    """
    candidates = jnp.asarray(np.array([0, *sizes]))

    def failed(state: tuple[Lower, Array]) -> Array:
        return ~jnp.isfinite(state[0][-1, -1]) & (state[1] > 0)

    def shrink(state: tuple[Lower, Array]) -> tuple[Lower, Array]:
        return _factor_leading(lower, shift, candidates[state[1] - 1]), state[1] - 1

    untried = lower + np.nan, jnp.array(len(candidates))
    factor, index = jax.lax.while_loop(failed, shrink, untried)
    return factor, candidates[index]


@leading_cholesky.defjvp
def _leading_cholesky_jvp(sizes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    size = leading_cholesky(*jax.lax.stop_gradient(primals), sizes)[1]
    factor, tangent = jax.jvp(functools.partial(_factor_leading, size=size), primals, tangents)
    return (factor, size), (tangent, np.zeros((), jax.dtypes.float0))
