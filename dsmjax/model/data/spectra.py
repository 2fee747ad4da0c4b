"""Averages ⟨·⟩ over the eigenvalues c of the covariance C that the features see."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.model.checks import with_rank
from dsmjax.numerics.elementary import reciprocal, shared, sparse_jvp
from dsmjax.numerics.quadrature.panels import panel_rule
from dsmjax.numerics.quadrature.talbot import pairs, with_conjugates


class MarchenkoPastur(NamedTuple):
    """C = linear·MMᵀ/D + nonlinear·I, where the fold's two powers sum to 1."""

    psi_D: Any
    linear: Any
    nonlinear: Any

    def resolvent(self, alpha: Any, beta: Any) -> tuple[Array, Array]:
        """⟨1/(αc + β)⟩ and ⟨c/(αc + β)⟩. If complex, α and β share a half-plane."""
        return _resolvent(self, alpha, beta)

    def moments(self, alpha: Any, beta: Any) -> tuple[Array, ...]:
        """⟨G⟩, ⟨cG⟩, ⟨G²⟩, ⟨cG²⟩ and ⟨c²G²⟩, for G = 1/(αc + β)."""
        slope, shift = alpha * self.linear, beta + alpha * self.nonlinear
        # The root of slope·r² + b·r − shift is r = 2·shift/(b + √…). As ψ_D ≤ 1, nothing cancels.
        excess = with_rank(1 / self.psi_D - 1, jnp.ndim(shift))
        b = shift + slope * excess
        root = jnp.sqrt(b * b + 4 * slope * shift)
        if jnp.iscomplexobj(root):  # The branch that is analytic off the spectrum.
            root = jnp.where((root * jnp.conj(b + 2 * slope)).real < 0, -root, root)
        wide = b + root + 2 * slope
        inverse = reciprocal(shift * wide * root)  # One division serves all five.
        # First for the eigenvalues x of MMᵀ/D.
        G, xG = (b + root) * root * inverse, 2 * shift * root * inverse
        xGG = xG * shift * wide * inverse
        GG = (G - slope * xGG) * wide * root * inverse
        xxGG = xG * xG + shift * xGG * (xG + excess * G)
        cGG = self.linear * xGG + self.nonlinear * GG
        ccGG = self.linear * (self.linear * xxGG + self.nonlinear * xGG) + self.nonlinear * cGG
        return G, self.linear * xG + self.nonlinear * G, GG, cGG, ccGG

    def resolvent_pairs(self, alpha: Array, beta: Array) -> tuple[Array, Array, Array]:
        """⟨G_j·G_k⟩, ⟨c·G_j·G_k⟩ and ⟨c²·G_j·G_k⟩, for G_j = 1/(α_j·c + β_j).

        `alpha` and `beta` are (j, point) arrays. The results are (j, k, point), where k runs over
        the same values and then over their conjugates.
        """
        # First for x, an eigenvalue of MMᵀ/D. No form here divides by α or by α_j − α_k.
        psi_D = with_rank(self.psi_D, 3)
        G, xG = MarchenkoPastur(self.psi_D, 1.0, 0.0).resolvent(
            alpha * self.linear, beta + alpha * self.nonlinear
        )
        r = xG / G
        (r_j, r_k), (G_j, G_k) = pairs(r), pairs(G)
        r_sum, r_product = r_j + r_k, r_j * r_k
        plain = G_j * G_k * reciprocal(1 - psi_D + psi_D * (r_sum - r_product))
        by_x = plain * r_product
        by_x2 = by_x * (r_sum + (1 / psi_D - 1))
        by_c = self.linear * by_x + self.nonlinear * plain
        by_cx = self.linear * by_x2 + self.nonlinear * by_x
        return plain, by_c, self.linear * by_cx + self.nonlinear * by_c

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
        return _resolvent(self, alpha, beta)

    def moments(self, alpha: Any, beta: Any) -> tuple[Array, ...]:
        """⟨G⟩, ⟨cG⟩, ⟨G²⟩, ⟨cG²⟩ and ⟨c²G²⟩, for G = 1/(αc + β)."""
        alpha, beta = jnp.broadcast_arrays(alpha, beta)
        c, w = (with_rank(x, alpha.ndim + 1) for x in self)
        G = reciprocal(alpha[..., None] * c + beta[..., None])
        return tuple((x * w).sum(-1) for x in (G, c * G, G * G, c * G * G, (c * G) ** 2))

    def resolvent_pairs(self, alpha: Array, beta: Array) -> tuple[Array, Array, Array]:
        """⟨G_j·G_k⟩, ⟨c·G_j·G_k⟩ and ⟨c²·G_j·G_k⟩, from (j, point) to (j, k, point) arrays."""
        values = with_rank(self.values, 3)
        G = reciprocal(alpha[..., None] * values + beta[..., None])
        weighted = G * with_rank(self.weights, 3)
        powers = jnp.stack([weighted, weighted * values, weighted * values**2])
        plain, by_c, by_c2 = jnp.einsum("njpc,kpc->njkp", powers, with_conjugates(G))
        return plain, by_c, by_c2

    @property
    def mean_square(self) -> Array:
        return self.weights @ self.values**2

    def mass_below(self, share: Any) -> Array:
        """The part of ⟨c⟩ that lies in the smallest `share` of the directions."""
        order = jnp.argsort(self.values)  # Ascending, so that sums keep the small ones.
        values, weights = (jnp.asarray(x)[order] for x in self)
        sums = (jnp.cumulative_sum(x, include_initial=True) for x in (weights, weights * values))
        return jnp.interp(share, *sums)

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


@jax.custom_jvp
def _resolvent(spectrum: Spectrum, alpha: Any, beta: Any) -> Any:
    return spectrum.moments(alpha, beta)[:2]


def _resolvent_jvp(primals: Any, tangents: Any) -> Any:
    """The second moments are the slopes in α and β, at far less cost than the chain rule."""
    spectrum, alpha, beta = primals
    G, cG, GG, cGG, ccGG = shared(spectrum.moments(alpha, beta))

    def to_first_order(moved: Any) -> tuple[Array, Array]:
        other, a, b = moved
        base, c_base = other.moments(alpha, beta)[:2]
        a, b = with_rank(a, G.ndim), with_rank(b, G.ndim)
        return base - a * cGG - b * GG, c_base - a * ccGG - b * cGG

    return (G, cG), shared(sparse_jvp(to_first_order, primals, tangents))


_resolvent.defjvp(_resolvent_jvp, symbolic_zeros=True)
