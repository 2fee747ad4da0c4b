"""Averages ⟨·⟩ over the eigenvalues c of the covariance C that the features see."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class MarchenkoPastur(NamedTuple):
    """C = linear·MMᵀ/D + nonlinear·I, where the fold's two powers sum to 1."""

    psi_D: Any
    linear: Any
    nonlinear: Any

    def resolvent(self, alpha: Any, beta: Any) -> tuple[Array, Array]:
        """⟨1/(αc + β)⟩ and ⟨c/(αc + β)⟩."""
        slope, shift = alpha * self.linear, beta + alpha * self.nonlinear
        # r is the positive root of slope·r² + b·r − shift, and b > 0 because ψ_D ≤ 1.
        b = shift + slope * (1 / self.psi_D - 1)
        r = 2 * shift / (b + jnp.sqrt(b * b + 4 * slope * shift))
        mean = 1 / (slope * r + shift)
        return mean, (self.linear * r + self.nonlinear) * mean


class Atoms(NamedTuple):
    """Listed eigenvalues, with weights that sum to 1."""

    values: Any
    weights: Any

    def resolvent(self, alpha: Any, beta: Any) -> tuple[Array, Array]:
        """⟨1/(αc + β)⟩ and ⟨c/(αc + β)⟩."""
        alpha, beta = jnp.broadcast_arrays(alpha, beta)
        values, weights = (jnp.expand_dims(x, range(alpha.ndim)) for x in self)
        terms = weights / (alpha[..., None] * values + beta[..., None])
        return terms.sum(-1), (terms * values).sum(-1)


Spectrum = MarchenkoPastur | Atoms
