"""The Hermite series of u ↦ ϱ(centre + width·u), for u standard normal.

Activations that are linear on each side of 0 have it in closed form. The rest use quadrature.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from dsmjax.model.activations.measurement import FINE_EDGES
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.hermite import hermite_basis, hermite_terms
from dsmjax.numerics.quadrature.panels import merge_edges, normal_rule

_NOISE_EDGES = np.linspace(-10, 10, 21)


class Expansion(NamedTuple):
    mean: Float[Array, "*points"]  # The coefficient of degree 0.
    higher: Float[Array, " order *points"]  # Those of degree 1, 2, …
    variance: Float[Array, "*points"]  # The sum of all their squares, with none cut off.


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
        return in_closed_form(two_lines(activation), centre, width, order)
    return _by_quadrature(activation, centre[..., None], width[..., None], order)


def in_closed_form(
    f: TwoLines, centre: Array, width: Array, order: int, dtype: DTypeLike = float
) -> Expansion:
    """As `expand`. Whatever the noise adds to ϱ(centre) is worked out in `dtype`."""
    side = jnp.where(centre < 0, -1.0, 1.0)
    noiseless = f.offset + (f.slope + f.bend * side) * centre + f.jump * side
    z = -centre * (1 / width)  # The kink, in units of the noise.
    (_, slope, bend, jump), z, width = jax.tree.map(lambda x: x.astype(dtype), (f, z, width))

    side = jnp.where(centre < 0, -1, 1).astype(dtype)
    distance, density = -side * z, (2 / np.pi) ** 0.5 * jnp.exp(-(z**2) / 2)
    crossing = _erfc(distance * 0.5**0.5)  # Twice the chance that the noise crosses the kink.
    excess = density - distance * crossing  # (E|x| − |centre|)/width
    mean = noiseless + (bend * width * excess - jump * side * crossing)

    first = width * (slope + bend * side * (1 - crossing)) + jump * density
    terms = hermite_terms(z, density, order)
    k = np.arange(2, order + 1, dtype=z.dtype).reshape(-1, *(1,) * z.ndim)
    rest = bend * width[None] * terms[:-1] * (k * (k - 1)) ** -0.5 + jump * terms[1:] * k**-0.5
    # The variance of slope·x + (bend·|x| + jump·sign x), term by term.
    variance = (
        slope * width * (2 * first - slope * width)
        + (bend * width) ** 2 * (1 - excess * (2 * distance + excess))
        + 2 * bend * jump * side * width * (distance * crossing - excess * (1 - crossing))
        + jump**2 * crossing * (2 - crossing)
    )
    return Expansion(mean, jnp.concatenate([first[None], rest]), variance)


def _erfc(x: Array) -> Array:
    """Only its absolute error matters here, so take the form that XLA runs four times as fast."""
    return 1 - jax.lax.erf(x) if x.dtype == np.float32 else jax.lax.erfc(x)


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
    higher = hermite_terms(u, weights * centred, order + 1, lambda term: term.sum(-1))[1:]
    return Expansion(mean, higher, variance)
