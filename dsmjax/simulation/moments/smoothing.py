"""The noise expansion of every feature at every sample, at one time t.

Feature i at sample l is ϱ(centre_il + √h·‖w_i‖·u), with w_i of about unit length. Quadrature
at each of the p·n entries would be slow, so it fills a table, which is then interpolated: by
one Chebyshev series in ‖w_i‖, and by polynomials on panels in the centre.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.schedule import amplitudes
from dsmjax.numerics.elementary import shared
from dsmjax.numerics.polynomials import find_piece, look_up
from dsmjax.numerics.tracing import recomputed

from .expansion import (
    Expansion,
    TwoLines,
    expand,
    in_closed_form,
    is_two_lines,
    landmarks,
    two_lines,
)

_REACH = 100.0  # The largest centre in the table.
_EDGES = 3 * np.sinh(np.linspace(-1, 1, 65) * np.arcsinh(_REACH / 3))
_AROUND_KINK = np.array([-12, -8, -5.5, -4, -2.8, -1.8, -0.9, 0, 0.9, 1.8, 2.8, 4, 5.5, 8, 12])
_NODES = np.polynomial.chebyshev.chebpts1(8)
_TO_POWERS = np.linalg.inv(np.polynomial.polynomial.polyvander(_NODES, len(_NODES) - 1))


class ClosedForm(NamedTuple):
    lines: TwoLines
    root_h: Float[Array, ""]

    def at(
        self, centres: Float[Array, "p n"], norms: Float[Array, " p"], order: int, dtype: DTypeLike
    ) -> tuple[Expansion, Float[Array, "p n"]]:
        """The expansions, with the noise terms in `dtype`, and an estimate of their error."""
        series = in_closed_form(self.lines, centres, self.root_h * norms[:, None], order, dtype)
        return series, jnp.zeros_like(centres)


class ExpansionTable(NamedTuple):
    edges: Float[Array, " panels+1"]
    norm_range: Float[Array, "2"]
    values: Float[Array, "terms chebyshev powers panels"]  # The mean, higher… and the variance.
    errors: Float[Array, " panels"]  # Of the mean.

    def at(
        self, centres: Float[Array, "p n"], norms: Float[Array, " p"], order: int, dtype: DTypeLike
    ) -> tuple[Expansion, Float[Array, "p n"]]:
        """As for `ClosedForm`, but `order` is the one that the table was made for."""
        (low, high), (_, degrees, powers, panels) = self.norm_range, self.values.shape
        scaled = (2 * norms - low - high) / (high - low)
        chebyshev = jnp.cos(jnp.outer(jnp.arccos(jnp.clip(scaled, -1, 1)), jnp.arange(degrees)))

        panel = shared(find_piece(self.edges, centres))
        left, right = look_up(self.edges, panel), look_up(self.edges[1:], panel)
        x = shared(jnp.clip((2 * centres - left - right) / (right - left), -1, 1))
        first = jnp.arange(len(norms), dtype=np.int32)[:, None] * (powers * panels) + panel

        def interpolate(term: Array, dtype: DTypeLike = dtype) -> Array:
            by_feature = (chebyshev @ term.reshape(degrees, -1)).astype(dtype).ravel()
            value = jnp.zeros((), dtype)
            for power in reversed(range(powers)):
                value = value * x.astype(dtype) + look_up(by_feature, first + power * panels)
            return shared(value)  # XLA would write it in place, on one thread.

        mean, noise = interpolate(self.values[0], float), jax.lax.map(interpolate, self.values[1:])
        inside = (jnp.abs(centres) < _REACH) & (jnp.abs(scaled) <= 1)[:, None]
        errors = jnp.where(inside, look_up(self.errors, panel), jnp.inf)
        return Expansion(mean, noise[:-1], noise[-1]), errors


Smoother = ClosedForm | ExpansionTable


def centre_edges(activation: Standardised, root_h: Array) -> Array:
    """Panel edges on which the expansion is smooth. Noise rounds a kink over a width √h."""
    marks = landmarks(activation)
    if marks is None:
        return jnp.asarray(_EDGES)
    around = jnp.asarray(activation.kinks)[:, None] + root_h * _AROUND_KINK[None]
    return jax.lax.stop_gradient(jnp.sort(jnp.concatenate([_EDGES, marks, around.ravel()])))


@functools.partial(jax.jit, static_argnums=(2, 3))
def make_smoother(activation: Standardised, t: ArrayLike, d: int, order: int) -> Smoother:
    _, root_h = amplitudes(t)
    if is_two_lines(activation):
        return ClosedForm(two_lines(activation), root_h)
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
    values = jnp.einsum("cs,skjn,qn->kcqj", to_chebyshev, values, _TO_POWERS)
    last_term = jnp.abs(values[0, 0, -1]) / 2 ** (len(_NODES) - 2)
    errors = jnp.where(finite, last_term, jnp.inf)
    return ExpansionTable(edges, jnp.array([low, high]), values, errors)
