"""Where to cut the series U_ij = Σ_k γ_ij^k·mean(F_k[i]·F_k[j]).

A term is judged against the floor s², the variance that the noise leaves in a feature beyond its
linear part, because that sets the small eigenvalues of U.
"""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Int

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import sanitise
from dsmjax.model.schedule import amplitudes
from dsmjax.numerics.quadrature.panels import merge_edges, normal_rule
from dsmjax.numerics.tracing import immediately, is_traced

from .expansion import expand, is_two_lines
from .smoothing import centre_edges

TOLERANCE = 1e-4
_MARGIN = 4  # At large t the errors of the fit move by more than the entries of U do.


class Cut(NamedTuple):
    """The choice at each time."""

    order: Int[Array, " times"]
    converged: Bool[Array, " times"]


def typical_cosine_power(dimension: Any, most: int) -> Any:
    """The root mean square of γ^k for k = 1 … `most`, with γ the cosine of two random vectors."""
    k = np.arange(most)
    ratios = (2 * k + 1) / (dimension + 2 * k)
    return ratios.cumprod() ** 0.5


def highest_order(activation: Standardised, d: int, tolerance: float) -> int:
    """An order that is enough at every t, or else the most that is affordable."""
    most = 128 if is_two_lines(activation) else 64
    return 1 + int((typical_cosine_power(d, most)[1:] > tolerance / _MARGIN).sum())


def choose_cut(activation: Standardised, times: ArrayLike, d: int, tolerance: float) -> Cut:
    """The lowest order whose dropped terms are below `tolerance`. Concrete if the inputs are."""
    with contextlib.nullcontext() if is_traced((activation, times)) else immediately():
        cut = _choose_cut(activation, times, d, tolerance)
    return cut if is_traced(cut) else jax.device_get(cut)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _choose_cut(activation: Standardised, times: Array, d: int, tolerance: float) -> Cut:
    activation, times = jax.lax.stop_gradient((activation, sanitise({"t": times})[0]["t"]))
    most = highest_order(activation, d, tolerance)

    def at(t: Array) -> Cut:
        a, root_h = amplitudes(jnp.minimum(t, 20))
        edges = merge_edges(np.arange(-6.0, 7), centre_edges(activation, root_h) / a)
        x, weights = normal_rule(edges, 3)
        series = expand(activation, a * x, root_h[None], most)
        total = weights @ series.variance
        tails = total - jnp.cumsum(series.higher**2 @ weights)
        floor = total - (weights @ series.higher[0]) ** 2 / weights.sum()
        dropped = typical_cosine_power(d, most + 1)[1:] * tails
        allowed = tolerance * jnp.abs(floor) + 1e-13 * total
        order = jnp.minimum(1 + (_MARGIN * dropped > allowed).sum(), most)
        return Cut(order, dropped[-1] <= allowed)

    return jax.lax.map(at, times)


def capacity(order: int, most: int) -> int:
    """The number of terms to compile for. High orders are rounded up, so that times share code."""
    return order if order <= 4 else min(most, 2 ** math.ceil(math.log2(order)))


def check_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, int | float) or not 1e-12 <= tolerance <= 0.1:
        raise ValueError(f"tolerance must be a number in [1e-12, 0.1], got {tolerance!r:.60}")
    return float(tolerance)
