"""The noise expansion of every feature at every sample, at one time t.

Feature i at sample l is ϱ(centre_il + √h·‖w_i‖·u), with w_i of about unit length. Quadrature
at each of the p·n entries would be slow, so it fills a table, which is then interpolated: by
one Chebyshev series in ‖w_i‖, and by polynomials on panels in the centre.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.elementary import shared
from dsmjax.numerics.polynomials import find_piece, look_up
from dsmjax.numerics.tracing import recomputed

from .expansion import Expansion, expand, is_two_lines, landmarks

_REACH = 100.0  # The largest centre in the table.
_EDGES = 3 * np.sinh(np.linspace(-1, 1, 65) * np.arcsinh(_REACH / 3))
_AROUND_KINK = np.array([-12, -8, -5.5, -4, -2.8, -1.8, -0.9, 0, 0.9, 1.8, 2.8, 4, 5.5, 8, 12])
_NODES = np.polynomial.chebyshev.chebpts1(8)
_TO_POWERS = np.linalg.inv(np.polynomial.polynomial.polyvander(_NODES, len(_NODES) - 1))


class ClosedForm(NamedTuple):
    activation: Standardised
    root_h: Array

    def at(self, centres: Array, norms: Array, order: int) -> tuple[Expansion, Array]:
        """The expansions at `centres` (features × samples), and an estimate of their error."""
        series = expand(self.activation, centres, self.root_h * norms[:, None], order)
        return series, jnp.zeros_like(centres)


class Table(NamedTuple):
    edges: Array
    norm_range: Array
    values: Array  # Chebyshev degree × (mean, higher…, variance) × power × panel
    errors: Array  # Of the mean, per panel.

    def at(self, centres: Array, norms: Array, order: int) -> tuple[Expansion, Array]:
        """As for `ClosedForm`, but `order` is the one that the table was made for."""
        low, high = self.norm_range
        scaled = (2 * norms - low - high) / (high - low)
        basis = [jnp.ones_like(scaled), scaled]
        while len(basis) < len(self.values):
            basis.append(2 * scaled * basis[-1] - basis[-2])
        terms, powers, panels = self.values.shape[1:]
        by_row = jnp.stack(basis, axis=1) @ self.values.reshape(len(basis), -1)

        panel = shared(find_piece(self.edges, centres))
        left, right = look_up(self.edges, panel), look_up(self.edges[1:], panel)
        x = shared(jnp.clip((2 * centres - left - right) / (right - left), -1, 1))
        first = jnp.arange(len(norms), dtype=np.int32)[:, None] * by_row.shape[1] + panel

        def interpolate(term: Array) -> Array:
            value = jnp.zeros(())
            for power in reversed(range(powers)):
                value = value * x + look_up(
                    by_row.ravel(), first + (term * powers + power) * panels
                )
            return value

        parts = jax.lax.map(interpolate, jnp.arange(terms, dtype=np.int32))
        inside = (jnp.abs(centres) < _REACH) & (jnp.abs(scaled) <= 1)[:, None]
        errors = jnp.where(inside, look_up(self.errors, panel), jnp.inf)
        return Expansion(parts[0], parts[1:-1], parts[-1]), errors


Smoother = ClosedForm | Table


def centre_edges(activation: Standardised, root_h: Array) -> Array:
    """Panel edges on which the expansion is smooth. Noise rounds a kink over a width √h."""
    marks = landmarks(activation)
    if marks is None:
        return jnp.asarray(_EDGES)
    around = jnp.asarray(activation.kinks)[:, None] + root_h * _AROUND_KINK[None]
    return jax.lax.stop_gradient(jnp.sort(jnp.concatenate([_EDGES, marks, around.ravel()])))


def smoother(activation: Standardised, root_h: Array, d: int, order: int) -> Smoother:
    if is_two_lines(activation):
        return ClosedForm(activation, root_h)
    edges = centre_edges(activation, root_h)
    centres = edges[:-1, None] + jnp.diff(edges)[:, None] * (_NODES[None] + 1) / 2
    # One feature in 10¹² has a norm outside this range.
    low, high = np.sqrt(scipy.special.chdtri(d, np.array([1 - 1e-12, 1e-12])) / d)
    nodes = np.polynomial.chebyshev.chebpts1(16 if d >= 64 else 32)

    @recomputed
    def at_norm(norm: Array) -> Array:
        series = expand(activation, centres, (root_h * norm)[None, None], order)
        return jnp.concatenate([series.mean[None], series.higher, series.variance[None]])

    values = jax.lax.map(at_norm, low + (high - low) * (nodes + 1) / 2)
    # Far outside the data a function may overflow. Such a panel fails only if it is used.
    finite = jnp.isfinite(values).all((0, 1, 3))
    values = jnp.where(finite[None, None, :, None], values, 0)
    to_chebyshev = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, len(nodes) - 1))
    values = jnp.einsum("cs,skjn,qn->ckqj", to_chebyshev, values, _TO_POWERS)
    last_term = jnp.abs(values[0, 0, -1]) / 2 ** (len(_NODES) - 2)
    return Table(edges, jnp.array([low, high]), values, jnp.where(finite, last_term, jnp.inf))
