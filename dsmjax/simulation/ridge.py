"""Fit B = (U + λ)⁻¹V, or follow its gradient flow, for many p, λ and τ at once.

Each function returns errors of shape (ridges, sizes), for the ascending feature counts `sizes`.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from dsmjax.execution.blocks import map_batches
from dsmjax.numerics.linalg.triangles import (
    Lower,
    Size,
    eigenvectors,
    inner,
    leading_block,
    leading_cholesky,
    leading_rows,
    mirror,
    solve_backward,
    solve_forward,
)
from dsmjax.simulation.moments.empirical import Moments

_TIERS = 4
MOST_EIGENVECTORS = 32_766  # LAPACK counts its workspace of 2p² numbers in 32 bits.


class FitErrors(NamedTuple):
    test: Float[Array, "ridges sizes"]
    train: Float[Array, "ridges sizes"]
    is_regular: Bool[Array, "ridges sizes"]
    weight_power: Float[Array, "ridges sizes"]  # ‖B‖²/d
    inverse_norm: Float[Array, "ridges sizes"]  # The Frobenius norm of (U + λ)⁻¹, roughly.


def by_cholesky(train: Moments, test: Moments, sizes: tuple[int, ...], lams: Array) -> FitErrors:
    """One factorisation per λ serves every size."""
    d = train.V.shape[1]

    def at_ridge(lam: Array) -> FitErrors:
        factor, factored, forward = factorise(train, lam, sizes)

        def at_size(size: Array) -> FitErrors:
            Y = leading_rows(forward, size)
            B, inverse_norm = back_substitute(factor, Y, size)
            # At the optimum, BᵀUB = BᵀV − λBᵀB and BᵀV = YᵀY.
            power = (B**2).sum() / d
            loss = train.noise_power - ((Y[:, :d] ** 2).sum() / d + lam * power)
            regular = (size <= factored) & is_regular(train.U, size, inverse_norm)
            return FitErrors(test.loss(B, size), loss, regular, power, inverse_norm)

        return map_batches(at_size, np.array(sizes), 1)

    return map_batches(at_ridge, lams, 1)


def factorise(train: Moments, lam: Array, sizes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """L with LLᵀ = U + λ, the largest size that it holds for, and L⁻¹ times V and a probe."""
    factor, factored = leading_cholesky(train.U, lam, sizes)
    probe = np.random.default_rng(0).normal(size=len(factor)).astype(factor.dtype)
    sides = jnp.column_stack([train.V, probe])
    return factor, factored, solve_forward(sides, factor)


def back_substitute(factor: Array, forward: Array, size: Array) -> tuple[Array, Array]:
    """B, and the probe's estimate of the Frobenius norm of (U + λ)⁻¹."""
    solved = solve_backward(forward, factor, size)
    return solved[:, :-1], jnp.linalg.norm(jax.lax.stop_gradient(solved[:, -1]))


def is_regular(U: Lower, size: Size, inverse_norm: Array) -> Array:
    """Whether the rounding of U changes B by less than about 1%."""
    typical_entry = jnp.where(jnp.arange(len(U)) < size, jnp.diagonal(U), 0).sum() / size
    return jnp.finfo(U.dtype).eps * typical_entry * inverse_norm < 1e-2


def by_eigenvectors(
    train: Moments, test: Moments, sizes: tuple[int, ...], lams: Array, taus: Array
) -> FitErrors:
    """One decomposition per size serves every pair of λ and τ."""
    d = train.V.shape[1]

    def at_size(padded: int, size: Array) -> FitErrors:
        (U, V, *_), (test_U, test_V, *_) = train.leading(padded), test.leading(padded)
        # The filler's eigenvalues are distinct, for derivatives, and negative, so they come first.
        filler = -jax.lax.stop_gradient(U[0, 0]) * np.linspace(1, 2, padded)
        values, vectors = eigenvectors(leading_block(U, size, filler))
        Y = vectors.T @ V
        overlaps = (Y * (vectors.T @ test_V)).sum(1)
        rows = vectors.T.astype(test_U.dtype)
        couplings = inner(inner(rows, mirror(test_U)), rows) * inner(Y, Y)

        def at_ridge(ridge: tuple[Array, Array]) -> FitErrors:
            gains = jnp.where(jnp.arange(padded) < padded - size, 0, _flow_gains(values, *ridge))
            inverse_norm = jnp.linalg.norm(jax.lax.stop_gradient(gains))
            return FitErrors(
                test.noise_power + gains @ (couplings @ gains - 2 * overlaps) / d,
                train.noise_power + (gains * (values * gains - 2)) @ (Y**2).sum(1) / d,
                is_regular(U, size, inverse_norm),
                gains**2 @ (Y**2).sum(1) / d,
                inverse_norm,
            )

        return map_batches(at_ridge, (lams, taus), 256)

    with jax.default_matmul_precision("highest"):
        fits = [
            map_batches(functools.partial(at_size, tier[-1]), np.array(tier), 1)
            for tier in tiers(sizes)
        ]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts).T, *fits)


def _flow_gains(values: Array, lam: Array, tau: Array) -> Array:
    """(1 − exp(−τx))/x at x = value + λ."""
    rates = values + lam
    rates = jnp.where(rates > 1e-50, rates, 1e-50)
    ended = jnp.isinf(tau)
    tau = jnp.where(ended, 0, tau)
    barely = tau * rates < 1e-6  # Where the derivative of the quotient would cancel.
    quotient = jnp.where(ended, 1, -jnp.expm1(-tau * rates)) / rates
    steps = jnp.where(barely, tau * rates, 0)
    return jnp.where(barely & ~ended, tau * (1 - steps / 2 + steps**2 / 6), quotient)


def tiers(sizes: tuple[int, ...]) -> list[list[int]]:
    """Groups of similar sizes. Each is compiled once, padded to its largest."""
    count = min(_TIERS, 1 + sizes[-1] // 400)
    groups = itertools.groupby(sizes, lambda size: -(-size * count // sizes[-1]))
    return [list(group) for _, group in groups]


def prefers_eigenvectors(sizes: tuple[int, ...], ridges: int) -> bool:
    """A decomposition costs about as much as a dozen factorisations with their solves."""
    is_possible = sizes[-1] <= MOST_EIGENVECTORS
    return is_possible and ridges > 12 * sum((size / sizes[-1]) ** 3 for size in sizes)
