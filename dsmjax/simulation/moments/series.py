"""Where to cut the series U_ij = Σ_k γ_ij^k·mean(F_k[i]·F_k[j]).

A term is judged against the floor s², the variance that the noise leaves in a feature beyond its
linear part, because that sets the small eigenvalues of U.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import sanitise
from dsmjax.model.schedule import amplitudes
from dsmjax.numerics.quadrature.panels import merge_edges, normal_rule
from dsmjax.numerics.tracing import immediately, is_traced

from .expansion import expand, is_two_lines
from .smoothing import centre_edges

TOLERANCE = 1e-4
MARGIN = 4  # At large t the errors of the fit move by more than the entries of U do.


class Cut(NamedTuple):
    """The choice at each time."""

    order: Int[Array, "*times"]
    converged: Bool[Array, "*times"]


def typical_cosine_power(dimension: Any, most: int) -> Any:
    """The root mean square of γ^k for k = 1 … `most`, with γ the cosine of two random vectors."""
    k = np.arange(most)
    ratios = (2 * k + 1) / (dimension + 2 * k)
    return ratios.cumprod() ** 0.5


def highest_order(activation: Standardised, d: int, tolerance: float) -> int:
    """An order that is enough at every t, or else the most that is affordable."""
    most = 128 if is_two_lines(activation) else 64
    return 1 + int((typical_cosine_power(d, most)[1:] > tolerance / MARGIN).sum())


def choose_cut(activation: Standardised, times: ArrayLike, d: int, tolerance: float) -> Cut:
    """The lowest order whose dropped terms are below `tolerance`. Concrete if the inputs are."""
    most = highest_order(activation, d, tolerance)
    # Padded, so that other dimensions share the compiled code.
    powers = typical_cosine_power(d, 2 ** max(4, (most - 1).bit_length()) + 1)[1:]
    at = functools.partial(_cut_at, activation, powers, most, tolerance)
    if is_traced((activation, times)):
        return jax.lax.map(at, times)
    with immediately():
        return jax.tree.map(lambda *values: np.array(values), *map(at, np.asarray(times)))


@jax.jit
def _cut_at(
    activation: Standardised, powers: Float[Array, " order"], most: int, tolerance: float, t: Array
) -> Cut:
    """`powers` are the typical γ², γ³, …"""
    activation, t = jax.lax.stop_gradient((activation, sanitise({"t": t})[0]["t"]))
    a, root_h = amplitudes(jnp.minimum(t, 20))
    edges = merge_edges(np.arange(-6.0, 7), centre_edges(activation, root_h) / a)
    x, weights = normal_rule(edges, 3)
    series = expand(activation, a * x, root_h[None], len(powers))
    total = weights @ series.variance
    floor = total - (weights @ series.higher[0]) ** 2 / weights.sum()
    dropped = powers * (total - jnp.cumsum(series.higher**2 @ weights))
    allowed = tolerance * jnp.abs(floor) + 1e-13 * total
    return Cut(
        jnp.minimum(1 + (MARGIN * dropped > allowed).sum(), most), dropped[most - 1] <= allowed
    )


def capacity(order: int, most: int) -> int:
    """The number of terms to compile for. High orders are rounded up, so that times share code."""
    return order if order <= 4 else min(most, 2 ** math.ceil(math.log2(order)))


def check_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, int | float) or not 1e-12 <= tolerance <= 0.1:
        raise ValueError(f"tolerance must be a number in [1e-12, 0.1], got {tolerance!r:.60}")
    return float(tolerance)
