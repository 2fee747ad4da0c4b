"""Averages ⟨·⟩ over the eigenvalues c of the covariance C that the features see."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics.newton import reciprocal
from ..numerics.quadrature import panel_rule
from .checks import with_rank


class MarchenkoPastur(NamedTuple):
    """C = linear·MMᵀ/D + nonlinear·I, where the fold's two powers sum to 1."""

    psi_D: Any
    linear: Any
    nonlinear: Any

    def resolvent(self, alpha: Any, beta: Any) -> tuple[Array, Array]:
        """⟨1/(αc + β)⟩ and ⟨c/(αc + β)⟩. If complex, α and β share a half-plane."""
        slope, shift = alpha * self.linear, beta + alpha * self.nonlinear
        # The root of slope·r² + b·r − shift is r = 2·shift/(b + √…). As ψ_D ≤ 1, nothing cancels.
        b = shift + slope * with_rank(1 / self.psi_D - 1, jnp.ndim(shift))
        root = jnp.sqrt(b * b + 4 * slope * shift)
        if jnp.iscomplexobj(root):  # The branch that is analytic off the spectrum.
            root = jnp.where((root * jnp.conj(b + 2 * slope)).real < 0, -root, root)
        scale = reciprocal(shift * (b + root + 2 * slope))
        mean = (b + root) * scale
        return mean, 2 * self.linear * shift * scale + self.nonlinear * mean

    @property
    def mean_square(self) -> Array:
        return 1 + self.linear**2 * (1 / self.psi_D)

    def condensed(self, count: int) -> "MarchenkoPastur":
        return self

    def nodes(self, count: int) -> tuple[Array, Array]:
        """About `count` eigenvalues and weights for ⟨·⟩, as (count, points) arrays."""
        # An eigenvalue's angle on the bulk, graded towards the edge that reaches 0 at ψ_D = 1.
        edges = np.pi * np.array([0, 1 / 512, 1 / 64, 1 / 16, 1 / 4, 0.6, 1])
        angle, weight = (x[:, None] for x in panel_rule(edges, count // 6))
        share = jnp.reshape(self.psi_D, (1, -1))
        bulk = (1 - jnp.sqrt(share)) ** 2 + 4 * jnp.sqrt(share) * np.sin(angle / 2) ** 2
        mass = weight * np.sin(angle) ** 2 / bulk
        mass = share * mass / mass.sum(0, keepdims=True)
        bulk = bulk / (mass * bulk).sum(0, keepdims=True)
        values = self.linear * jnp.concatenate([0 * share, bulk]) + self.nonlinear
        return values, jnp.concatenate([1 - share, mass])


class Atoms(NamedTuple):
    """Listed eigenvalues, with weights that sum to 1."""

    values: Any
    weights: Any

    def resolvent(self, alpha: Any, beta: Any) -> tuple[Array, Array]:
        """⟨1/(αc + β)⟩ and ⟨c/(αc + β)⟩."""
        alpha, beta = jnp.broadcast_arrays(alpha, beta)
        inverse = reciprocal(
            alpha[..., None] * with_rank(self.values, alpha.ndim + 1) + beta[..., None]
        )
        return inverse @ self.weights, inverse @ (self.weights * self.values)

    @property
    def mean_square(self) -> Array:
        return self.weights @ self.values**2

    def condensed(self, count: int) -> "Atoms":
        """At most `count` atoms with nearly the same averages, of anything smooth in log c.

        The weights are those of Chebyshev interpolation, so a few may be negative.
        """
        if len(self.values) <= count:
            return self
        offset = 1e-6  # Smaller eigenvalues drown in the noise h at every supported t.
        logs = jnp.log(self.values + offset)
        low, high = jax.lax.stop_gradient((logs.min(), logs.max() + 1e-3))
        x, grid = 2 * (logs - low) / (high - low) - 1, np.polynomial.chebyshev.chebpts2(count)

        def moment(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            return (pair[1], 2 * x * pair[1] - pair[0]), self.weights @ pair[0]

        _, moments = jax.lax.scan(moment, (jnp.ones_like(x), x), length=count)
        fit = np.linalg.inv(np.polynomial.chebyshev.chebvander(grid, count - 1))
        values = jnp.exp(low + (high - low) * (grid + 1) / 2) - offset
        return Atoms(jnp.maximum(values, 0), moments @ fit)

    def nodes(self, count: int) -> tuple[Array, Array]:
        """At most `count` eigenvalues and weights for ⟨·⟩, as (count, 1) arrays."""
        values, weights = self.condensed(count)
        return values[:, None], weights[:, None]


Spectrum = MarchenkoPastur | Atoms
