"""Group the points of a call so that each matrix is formed and factorised once.

Points that differ only in p, λ and τ make one `Experiment`. Experiments that can share compiled
code make one `TrialSet`.
"""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from dsmjax.execution.memory import require_memory
from dsmjax.execution.placement import Placement
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.tracing import is_traced
from dsmjax.simulation.moments.empirical import Terms
from dsmjax.simulation.moments.series import capacity, choose_cut, highest_order
from dsmjax.simulation.ridge import MOST_EIGENVECTORS, prefers_eigenvectors
from dsmjax.simulation.trial import Experiment, TrialSpec

from .memory import batch_size
from .sizes import Sizes

_SEED_COST = 3e8  # The time that even a small seed takes, in operations.
_COMPILE_COST = 3e10  # About as many operations as a CPU does while one `TrialSpec` compiles.
_FEWEST_ROUNDED = 513  # With fewer features, float32 saves too little.


class RunOptions(NamedTuple):
    tolerance: float
    placement: Placement
    is_traced: bool = False
    dtype: np.dtype = np.dtype(np.float64)
    may_round: bool = False  # Whether to try the noise terms in float32 first.
    batch_size: int | None = None


class TrialSet(NamedTuple):
    spec: TrialSpec
    experiments: Experiment  # Stacked along a first axis.
    batch_size: int
    operations: float  # Roughly, for one seed of one experiment.


def make_jobs(
    activation: Standardised,
    sizes: Sizes,
    numbers: Mapping[str, Any],
    seeds: int,
    options: RunOptions,
) -> tuple[list[TrialSet], Int[np.ndarray, "*points"]]:
    """The jobs, and where each point lies in their results. Raises if they cannot fit in memory."""
    (times, time), (lams, lam), (taus, tau) = (
        _distinct(numbers[name], sizes.n.shape) for name in ("t", "lam", "tau")
    )
    d, most = sizes.d, highest_order(activation, sizes.d, options.tolerance)
    cut = choose_cut(activation, times, d, options.tolerance)
    D = np.zeros_like(sizes.n) if sizes.D is None else sizes.D
    keys = np.stack([time, D.ravel(), sizes.n.ravel(), sizes.m.ravel()], axis=1)
    flows = is_traced(taus) or bool(np.isfinite(taus).any())
    if flows and (p := sizes.p.max()) > MOST_EIGENVECTORS:
        raise ValueError(f"with tau, p must be at most {MOST_EIGENVECTORS:,}, got {p:,}")
    most_samples = int((sizes.n * np.maximum(sizes.m, 1)).max())

    by_spec = collections.defaultdict(list)
    for (t, D, n, m), points in _partition(keys):
        counts, column = np.unique(sizes.p.ravel()[points], return_inverse=True)
        pairs = np.stack([lam[points], tau[points]], axis=1)
        ridges, row = np.unique(pairs, axis=0, return_inverse=True)
        counts, p = tuple(counts.tolist()), int(counts[-1])
        length = most if is_traced(cut) else capacity(int(cut.order[t]), most)
        terms = Terms(length, options.dtype, options.dtype)
        # Padding is cheaper than another compilation, while the matrices are small.
        pads = seeds * _moment_operations(most_samples, p, terms) < _COMPILE_COST
        spec = TrialSpec(
            d=d,
            sizes=counts,
            padded_samples=most_samples if pads else int(n * max(m, 1)),
            has_draws=bool(m),
            test_samples=sizes.test_samples,
            uses_eigenvectors=flows or prefers_eigenvectors(counts, len(ridges)),
            terms=terms,
            tolerance=options.tolerance,
        )
        if not spec.needs_series:
            spec = spec._replace(terms=terms._replace(capacity=1))
        if options.may_round and _gains_from_float32(spec):
            spec = spec._replace(terms=spec.terms._replace(noise_dtype=np.dtype(np.float32)))
        places = row.ravel() * len(counts) + column
        by_spec[spec, len(ridges)].append(((t, D, n, m, *ridges.T), points, places))

    jobs, positions, start = [], np.empty(len(keys), np.int64), 0
    for (spec, ridges), members in by_spec.items():
        for _, points, places in members:
            positions[points] = start + places
            start += ridges * len(spec.sizes)
        columns: Any = map(np.stack, zip(*(member[0] for member in members), strict=True))
        t, D, n, m, lam, tau = columns
        series = cut.order[t], cut.converged[t]
        experiments = Experiment(times[t], D, n, m, *series, lams[lam], taus[tau])
        at_once = batch_size(spec, seeds, options.batch_size, options.placement, options.is_traced)
        jobs.append(TrialSet(spec, experiments, at_once, _operations(spec, ridges)))
    require_memory(64.0 * seeds * start, f"a result of {seeds:,} seeds × {start:,} points")
    return jobs, positions.reshape(sizes.n.shape)


def _distinct(
    array: Any, shape: tuple[int, ...]
) -> tuple[Float[Array, " values"], Int[np.ndarray, " points"]]:
    """The distinct values of a number, and which of them each point has."""
    if is_traced(array):
        values, index = array.ravel(), np.arange(array.size)
    else:
        values, index = np.unique(np.ravel(array), return_inverse=True)
    return values, np.broadcast_to(index.reshape(np.shape(array)), shape).ravel()  # pyright: ignore[reportReturnType]


def _gains_from_float32(spec: TrialSpec) -> bool:
    """Whether the noise terms are enough of the work to risk having to start again."""
    p, samples = spec.sizes[-1], (not spec.has_draws) * spec.padded_samples
    return _FEWEST_ROUNDED <= p <= 2 * spec.terms.capacity * (samples + (spec.test_samples or 0))


def _moment_operations(samples: int, p: int, terms: Terms) -> float:
    return float(samples) * p * (p + 500) * (terms.capacity + 1)


def _operations(spec: TrialSpec, ridges: int) -> float:
    samples, p = spec.padded_samples + (spec.test_samples or 0), spec.sizes[-1]
    fits = 10 * sum(size**3 for size in spec.sizes) if spec.uses_eigenvectors else ridges * p**3 / 2
    return _moment_operations(samples, p, spec.terms) + fits + _SEED_COST


def _partition(keys: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of `keys`, with the indices at which it occurs."""
    distinct, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(which.ravel(), kind="stable")
    return list(zip(distinct, np.split(order, np.cumsum(counts)[:-1]), strict=True))
