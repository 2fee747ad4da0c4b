"""Averages ⟨·⟩ over the eigenvalues c of the covariance C that the features see.

The theory needs them only of G = 1/(αc + β) and of products of two such. α and β have one value
per point. If they are complex, they share a half-plane.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from dsmjax.model.checks import with_rank
from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.quadrature.panels import panel_rule

Values = Inexact[Array, "*points"]
Nodes = Float[Array, "nodes #points"]

_FEW_LATENTS = 10  # Below this, rounding D to a whole number can change it by 5% or more.


class Spectrum(Protocol):
    """A distribution of eigenvalues with mean 1, as a pytree."""

    def at(self, numbers: Mapping[str, Any]) -> "Spectrum":
        """The spectrum for the data's ratios among `numbers`, as drawn in any dimension `d`."""
        ...

    def log_mean(self, alpha: Values, beta: Values) -> Values:
        """⟨log(αc + β)⟩."""
        ...

    def resolvent(self, alpha: Values, beta: Values) -> Any:
        """G, in whatever form `means` and `product` take."""
        ...

    def means(self, resolvent: Any) -> tuple[Values, Values]:
        """⟨G⟩ and ⟨cG⟩."""
        ...

    def product(self, first: Any, second: Any) -> tuple[Values, Values, Values]:
        """⟨GG′⟩, ⟨cGG′⟩ and ⟨c²GG′⟩."""
        ...

    def condensed(self, count: int) -> "Spectrum":
        """Nearly the same spectrum, at a `cost` of at most `count`."""
        ...

    def nodes(self, count: int) -> tuple[Nodes, Nodes]:
        """About `count` eigenvalues and weights for ⟨·⟩."""
        ...

    @property
    def mean_square(self) -> Values: ...

    @property
    def cost(self) -> int:
        """How many terms an average has."""
        ...

    @property
    def manifold(self) -> tuple[Values, Values] | None:
        """ψ_D and ν₁², if this is the paper's spectrum."""
        ...


class MarchenkoPastur(NamedTuple):
    """C = linear·MMᵀ/D + nonlinear·I, where the fold's two powers sum to 1.

    With x an eigenvalue of MMᵀ/D, ⟨1/(αx + β)⟩ = 1/(αr + β) and ⟨x/(αx + β)⟩ = r/(αr + β), where

        αr² + (β + α(1/ψ_D − 1))·r − β = 0.
    """

    psi_D: Any
    linear: Any
    nonlinear: Any

    def at(self, numbers: Mapping[str, Any]) -> "MarchenkoPastur":
        psi_D, d = numbers["psi_D"], numbers.get("d")
        if d is not None:  # Many latents stay fractional, which keeps the theory smooth in ψ_D.
            drawn = jnp.minimum(jnp.floor(psi_D * d + 0.5) / d, 1)
            psi_D = jnp.where(psi_D * d < _FEW_LATENTS, drawn, psi_D)
        return self._replace(psi_D=psi_D)

    def resolvent(self, alpha: Values, beta: Values) -> tuple[Values, Values]:
        """r and ⟨G⟩. As ψ_D ≤ 1, nothing cancels."""
        alpha, beta = alpha * self.linear, beta + alpha * self.nonlinear
        b = beta + alpha * with_rank(reciprocal(self.psi_D) - 1, jnp.ndim(beta))
        root = jnp.sqrt(b * b + 4 * alpha * beta)
        if jnp.iscomplexobj(root):  # The branch that is analytic off the spectrum.
            root = jnp.where((root * jnp.conj(b + 2 * alpha)).real < 0, -root, root)
        r = 2 * beta * reciprocal(b + root)
        return r, reciprocal(alpha * r + beta)

    def log_mean(self, alpha: Values, beta: Values) -> Values:
        r, G = self.resolvent(alpha, beta)
        return self.psi_D * (r - 1 - jnp.log(r)) - jnp.log(G)

    def means(self, resolvent: Any) -> tuple[Values, Values]:
        r, G = resolvent
        return G, (self.linear * r + self.nonlinear) * G

    def product(self, first: Any, second: Any) -> tuple[Values, Values, Values]:
        (r, G), (r2, G2) = first, second
        psi_D = with_rank(self.psi_D, r.ndim)
        plain = G * G2 * reciprocal(1 - psi_D + psi_D * (r + r2 - r * r2))
        by_x = plain * r * r2
        by_x2 = by_x * (r + r2 + (reciprocal(psi_D) - 1))
        by_c = self.linear * by_x + self.nonlinear * plain
        by_cx = self.linear * by_x2 + self.nonlinear * by_x
        return plain, by_c, self.linear * by_cx + self.nonlinear * by_c

    def condensed(self, count: int) -> "MarchenkoPastur":
        return self

    def nodes(self, count: int) -> tuple[Nodes, Nodes]:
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

    @property
    def mean_square(self) -> Values:
        return 1 + self.linear**2 * reciprocal(self.psi_D)

    @property
    def cost(self) -> int:
        return 1

    @property
    def manifold(self) -> tuple[Values, Values]:
        return self.psi_D, self.linear


class Atoms(NamedTuple):
    """Listed eigenvalues along the last axis, with weights that sum to 1."""

    values: Any
    weights: Any

    def at(self, numbers: Mapping[str, Any]) -> "Atoms":
        """In dimension d, each of d equal shares of the directions has its mean eigenvalue."""
        if numbers.get("d") is None or self.cost == 1:
            return self
        d = jnp.asarray(numbers["d"])[..., None]
        # Only a share in which one atom ends differs from the atoms themselves.
        above = d * with_rank(1 - self._cumulative()[0], d.ndim)
        ends = jnp.stack([jnp.ceil(above), jnp.floor(above)], -1).reshape(*above.shape[:-1], -1)
        edges = jnp.clip(1 - jax.lax.cummin(ends[..., 1:-1], ends.ndim - 1) / d, 0, 1)
        edges = edges.at[..., 0].set(0).at[..., -1].set(1)
        weights = jnp.diff(edges)
        values = jnp.diff(self.mass_below(edges)) / jnp.where(weights > 1e-13, weights, 1)
        return Atoms(jnp.abs(values), weights)

    def mass_below(self, share: Any) -> Array:
        """The part of ⟨c⟩ that lies in the smallest `share` of the directions."""
        return jnp.interp(share, *self._cumulative())

    def _cumulative(self) -> list[Array]:
        order = jnp.argsort(self.values)  # Ascending, so that sums keep the small ones.
        values, weights = (jnp.asarray(x)[order] for x in self)
        return [jnp.cumulative_sum(x, include_initial=True) for x in (weights, weights * values)]

    def _like(self, terms: Array) -> list[Array]:
        """c and the weights, with the rank of `terms`."""
        return [with_rank(x, terms.ndim) for x in self]

    def resolvent(self, alpha: Values, beta: Values) -> Array:
        """G at each eigenvalue, along a last axis."""
        alpha, beta = (x[..., None] for x in jnp.broadcast_arrays(alpha, beta))
        return reciprocal(alpha * self._like(alpha)[0] + beta)

    def log_mean(self, alpha: Values, beta: Values) -> Values:
        return -self.means(jnp.log(self.resolvent(alpha, beta)))[0]

    def means(self, resolvent: Array) -> tuple[Values, Values]:
        c, w = self._like(resolvent)
        return (w * resolvent).sum(-1), (w * c * resolvent).sum(-1)

    def product(self, first: Array, second: Array) -> tuple[Values, Values, Values]:
        c, w = self._like(first)
        if jnp.iscomplexobj(first):  # Every ridge meets every other, which is a matrix product.
            means = (jnp.einsum("...c,...c", x * first, second) for x in (w, w * c, w * c * c))
        else:
            means = ((x * first * second).sum(-1) for x in (w, w * c, w * c * c))
        plain, by_c, by_c2 = means
        return plain, by_c, by_c2

    def condensed(self, count: int) -> "Atoms":
        """The weights are those of Chebyshev interpolation in log c, so a few may be negative."""
        if self.cost <= count:
            return self
        offset = 1e-6  # Smaller eigenvalues drown in the noise h at every supported t.
        logs = jnp.log(self.values + offset)
        fixed = jax.lax.stop_gradient(logs)
        low, high = fixed.min(-1, keepdims=True), fixed.max(-1, keepdims=True) + 1e-3
        x, grid = 2 * (logs - low) / (high - low) - 1, np.polynomial.chebyshev.chebpts2(count)

        def moment(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            return (pair[1], 2 * x * pair[1] - pair[0]), (self.weights * pair[0]).sum(-1)

        _, moments = jax.lax.scan(moment, (jnp.ones_like(x), x), length=count)
        fit = np.linalg.inv(np.polynomial.chebyshev.chebvander(grid, count - 1))
        values = jnp.exp(low + (high - low) * with_rank(grid + 1, x.ndim) / 2) - offset
        return Atoms(jnp.maximum(values, 0), moments.T @ fit)

    def nodes(self, count: int) -> tuple[Nodes, Nodes]:
        values, weights = self.condensed(count)
        return jnp.atleast_2d(values).T, jnp.atleast_2d(weights).T

    @property
    def mean_square(self) -> Values:
        return (self.weights * self.values**2).sum(-1)

    @property
    def cost(self) -> int:
        return self.values.shape[-1]

    @property
    def manifold(self) -> None:
        return None
