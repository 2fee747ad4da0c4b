"""Measure the moments, Hermite series and kernel table of any JAX function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.hermite import hermite_basis, hermite_terms
from dsmjax.numerics.quadrature.panels import REACH, adapt_edges, merge_edges, normal_rule
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import OK, Status, first_failure, unless

from .kernel import TERMS, is_resolved, small_noise_by_quadrature, tabulate
from .kinks import find_kinks

# Narrow enough for the oscillations of the last Hermite polynomial kept.
FINE_EDGES = np.linspace(-REACH, REACH, 80)
_MOST_KINKS, _MOST_TRACED_KINKS = 24, 6


class Measurement(NamedTuple):
    mean: Any
    std: Any
    hermite: Any  # Of the standardised function.
    table: Any
    kinks: Any = np.zeros(0)
    edges: Any = FINE_EDGES
    status: Any = OK


@functools.cache
def _fine_rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, w = normal_rule(FINE_EDGES, 16)
    return x, w, hermite_basis(x, TERMS)


def _standardise(values: Any, w: Any) -> tuple[Any, Any, Any]:
    mean = w @ values
    std = (w @ (values - mean) ** 2) ** 0.5
    return mean, std, (values - mean) / std


def is_constant(mean: Any, std: Any) -> Any:
    """True too if the variation is lost in the mean's rounding error."""
    return std <= 1e-7 * abs(mean)


def _series_suffices(tail: Any, hermite: Any) -> Any:
    """Whether the power `tail` that the series misses is negligible in s², even at small t."""
    return tail <= 1e-19 * (hermite[2:] @ hermite[2:]) + 1e-27


def measure_smooth(function: Callable[[Any], Any]) -> Measurement | None:
    """Measure a concrete function in NumPy, with nothing to compile, if its series converges."""
    x, w, basis = _fine_rule()
    with np.errstate(all="ignore"):
        mean, std, values = _standardise(np.asarray(function(x), float), w)
    if not np.isfinite(std):
        raise ValueError(f"it must be finite for |x| ≤ {REACH:g}")
    if is_constant(mean, std):
        raise ValueError("it is constant, so it cannot be standardised")
    hermite = basis @ (w * values)
    if not _series_suffices(w @ (values - hermite @ basis) ** 2, hermite):
        return None
    if hermite[2:] @ hermite[2:] < 1e-27:  # Linear: at λ = 0, rounding would act as a ridge.
        hermite = np.sign(hermite[1]) * np.eye(1, TERMS, 1)[0]
    return Measurement(mean, std, hermite, tabulate(hermite))


def measure(function: Partial, switches: Partial, declared: Any) -> Measurement:
    """Measure any function, with quadrature split at the kinks found and those `declared`."""
    count = jax.eval_shape(switches, np.float64(0)).size
    if is_traced((function, declared)):
        # The values are unknown, so sizes are set by the form of the function alone.
        capacity = min(2 * count, _MOST_TRACED_KINKS)
        found = _find_kinks(switches, capacity) if capacity else np.zeros(0)
        return _measure(function, jnp.concatenate([found, declared]), 32)
    found = np.asarray(_find_kinks(switches, 8 * _MOST_KINKS) if count else [])
    kinks = np.sort(np.append(found, declared))
    kinks = kinks[(np.diff(kinks, prepend=-np.inf) > 1e-14) & (np.abs(kinks) < REACH)]
    if len(kinks) > _MOST_KINKS:
        raise ValueError(f"it has more than {_MOST_KINKS} kinks; smooth it")
    for edge_count in (32, 128):
        measured = jax.device_get(_measure(function, kinks, edge_count))
        if measured.status == Status.OK:
            return measured
    raise ValueError(Status.UNRESOLVED.message)


_find_kinks = jax.jit(find_kinks, static_argnums=1)


@functools.partial(jax.jit, static_argnums=2)
def _measure(function: Partial, kinks: Array, edge_count: int) -> Measurement:
    edges, error = adapt_edges(*jax.lax.stop_gradient((function, kinks)), edge_count)
    x, w = normal_rule(merge_edges(FINE_EDGES, edges, kinks), 16)
    mean, std, values = _standardise(function(x), w)
    basis = hermite_terms(x, jnp.ones_like(x), TERMS)
    hermite = basis @ (w * values)

    def by_quadrature() -> Array:
        def remainder(u: Array) -> Array:
            return function(u) / std - hermite[1] * u

        total = w @ (values - hermite[1] * x) ** 2
        return tabulate(hermite, (total, small_noise_by_quadrature(remainder, edges, kinks)))

    converged = _series_suffices(w @ (values - hermite @ basis) ** 2, hermite)
    table = jax.lax.cond(converged, lambda: tabulate(hermite), by_quadrature)
    status = first_failure(
        unless(jnp.isfinite(std) & ~is_constant(mean, std), Status.BAD_INPUT),
        unless((error < 1e-11) & is_resolved(table), Status.UNRESOLVED),
    )
    hermite, table = (stand_in(status == 0, numbers, 0.0) for numbers in (hermite, table))
    return Measurement(mean, std, hermite, table, kinks, edges, status)
