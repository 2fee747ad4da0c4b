"""The Hermite series of u ↦ ϱ(centre + width·u), for u standard normal.

Activations that are linear on each side of 0 have it in closed form. The rest use quadrature.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.model.activations.measurement import FINE_EDGES
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.hermite import hermite_basis
from dsmjax.numerics.quadrature.panels import merge_edges, normal_rule

_NOISE_EDGES = np.linspace(-10, 10, 21)


class Expansion(NamedTuple):
    mean: Array  # The coefficient of degree 0.
    higher: Array  # Those of degree 1, 2, …, along a new first axis.
    variance: Array  # The sum of all their squares, with none cut off.


class TwoLines(NamedTuple):
    """ϱ(x) = offset + slope·x + bend·|x| + jump·sign x."""

    offset: Array
    slope: Array
    bend: Array
    jump: Array


def is_two_lines(activation: Standardised) -> bool:
    return activation.name.split("(")[0] in ("relu", "leaky_relu", "abs", "sign", "identity")


def two_lines(activation: Standardised) -> TwoLines:
    x = np.array([-2.0, -1.0, 1.0, 2.0])
    fit = np.linalg.inv(np.stack([x**0, x, np.abs(x), np.sign(x)], axis=1))
    return TwoLines(*(fit @ activation(jnp.asarray(x))))


def landmarks(activation: Standardised) -> Array | None:
    """Where the activation has kinks or sharp features. None if it is smooth throughout."""
    if is_two_lines(activation):
        return jnp.zeros(1)
    if not activation.kinks.size and activation.edges.shape == FINE_EDGES.shape:
        return None
    return jnp.concatenate([activation.kinks, activation.edges])


def expand(activation: Standardised, centre: Array, width: Array, order: int) -> Expansion:
    """The series up to degree `order`. `centre` and `width` have one rank, and broadcast."""
    if is_two_lines(activation):
        return _in_closed_form(two_lines(activation), centre, width, order)
    return _by_quadrature(activation, centre[..., None], width[..., None], order)


def _in_closed_form(f: TwoLines, centre: Array, width: Array, order: int) -> Expansion:
    z = -centre / width  # The kink, in units of the noise.
    sign = jax.lax.erfc(z / np.sqrt(2)) - 1
    density = np.sqrt(2 / np.pi) * jnp.exp(-(z**2) / 2)
    size = centre * sign + width * density  # E|x|
    mean = f.offset + f.slope * centre + f.bend * size + f.jump * sign
    first = width * (f.slope + f.bend * sign) + f.jump * density

    def next_degree(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        lower, upper = pair  # The density times the polynomials of degree k − 2 and k − 1.
        coefficient = (f.bend * width * lower / jnp.sqrt(k - 1) + f.jump * upper) / jnp.sqrt(k)
        return (upper, (z * upper - jnp.sqrt(k - 1) * lower) / jnp.sqrt(k)), coefficient

    degrees = jnp.arange(2.0, order + 1)
    _, rest = jax.lax.scan(next_degree, (density, z * density), degrees, unroll=order <= 4)
    # The variance of slope·x + (bend·|x| + jump·sign x), term by term.
    variance = (
        f.slope * width * (2 * first - f.slope * width)
        + f.bend**2 * (centre**2 + width**2 - size**2)
        + 2 * f.bend * f.jump * (centre - size * sign)
        + f.jump**2 * (1 - sign**2)
    )
    return Expansion(mean, jnp.concatenate([first[None], rest]), variance)


def _by_quadrature(activation: Standardised, centre: Array, width: Array, order: int) -> Expansion:
    lead = (None,) * (centre.ndim - 1)
    marks = landmarks(activation)
    if marks is None:
        u, weights = normal_rule(_NOISE_EDGES[lead], 12)
    else:
        splits = (marks[lead] - centre) / width
        fixed = np.broadcast_to(_NOISE_EDGES, splits.shape[:-1] + _NOISE_EDGES.shape)
        u, weights = normal_rule(merge_edges(fixed, splits), 8 if order <= 32 else 12)
    values = activation(centre + width * u)
    mean = (weights * values).sum(-1)
    centred = values - mean[..., None]
    variance = (weights * centred**2).sum(-1)
    if marks is None:  # Every point has the same nodes, so one product projects them all.
        basis = hermite_basis(u.ravel(), order + 1)[1:] * weights.ravel()
        return Expansion(mean, jnp.tensordot(basis, centred, (1, centred.ndim - 1)), variance)

    def project(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        lower, upper = pair
        return (upper, (u * upper - jnp.sqrt(k) * lower) / jnp.sqrt(k + 1)), upper.sum(-1)

    start = weights * centred
    _, higher = jax.lax.scan(project, (start, u * start), jnp.arange(1.0, order + 1))
    return Expansion(mean, higher, variance)
