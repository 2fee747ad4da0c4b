"""Group the points of a call so that each matrix is formed and factorised once.

Points that differ only in p, λ and τ make one `Setting`. Settings that can share compiled code
make one `Job`.
"""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dsmjax.execution.memory import require_memory
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.tracing import is_traced
from dsmjax.simulation.moments.empirical import Terms
from dsmjax.simulation.moments.series import Cut, allows_single, capacity, highest_order
from dsmjax.simulation.ridge import prefers_eigenvectors
from dsmjax.simulation.trial import Layout

from .memory import batch_size
from .sizes import Sizes

_SEED_COST = 3e8  # The time that even a small seed takes, in operations.
_COMPILE_COST = 3e10  # About as many operations as a CPU does while one layout compiles.


class Levels(NamedTuple):
    """The distinct values of a number, and which of them each point has."""

    values: Any
    which: np.ndarray


class Options(NamedTuple):
    tolerance: float
    dtype: Any
    is_mixed: bool
    batch_size: int | None


class Group(NamedTuple):
    """A `Setting`, with indices into the `Levels` in place of t, λ and τ."""

    t: Any
    D: Any
    n: Any
    m: Any
    lams: Any
    taus: Any


class Job(NamedTuple):
    layout: Layout
    groups: Group  # Stacked along a first axis.
    batch_size: int
    operations: float  # Roughly, for one seed of one group.


class Plan(NamedTuple):
    jobs: list[Job]
    positions: np.ndarray  # Of each point, in the jobs' results laid end to end.


def levels(array: Any, shape: tuple[int, ...]) -> Levels:
    if is_traced(array):
        values, index = array.ravel(), np.arange(array.size)
    else:
        values, index = np.unique(np.ravel(array), return_inverse=True)
    return Levels(values, np.broadcast_to(index.reshape(np.shape(array)), shape).ravel())


def make_plan(
    activation: Standardised,
    sizes: Sizes,
    numbers: Mapping[str, Levels],
    cut: Cut,
    seeds: int,
    options: Options,
) -> Plan:
    """Raises if a job cannot fit in memory."""
    d, most = sizes.d, highest_order(activation, sizes.d, options.tolerance)
    D = np.zeros_like(sizes.n) if sizes.D is None else sizes.D
    keys = np.stack([numbers["t"].which, D.ravel(), sizes.n.ravel(), sizes.m.ravel()], axis=1)
    ridge_keys = np.stack([numbers["lam"].which, numbers["tau"].which], axis=1)
    flows = is_traced(taus := numbers["tau"].values) or bool(np.isfinite(taus).any())
    largest_room = int((sizes.n * np.maximum(sizes.m, 1)).max())

    by_layout = collections.defaultdict(list)
    for (t, D, n, m), points in _partition(keys):
        counts, column = np.unique(sizes.p.ravel()[points], return_inverse=True)
        ridges, row = np.unique(ridge_keys[points], axis=0, return_inverse=True)
        counts, p = tuple(counts.tolist()), int(counts[-1])
        terms = Terms(most, options.dtype, options.dtype)
        if not is_traced(cut):
            single = options.is_mixed and allows_single(cut.tails[t], d, p, options.tolerance)
            noise_dtype = np.dtype(np.float32) if single else options.dtype
            terms = Terms(capacity(cut.order[t], most), options.dtype, noise_dtype)
        # Spare room is cheaper than another compilation, while the matrices are small.
        spare = seeds * _moment_operations(largest_room, p, terms)
        layout = Layout(
            d=d,
            sizes=counts,
            room=largest_room if spare < _COMPILE_COST else int(n * max(m, 1)),
            has_draws=bool(m),
            test_samples=sizes.test_samples,
            uses_eigenvectors=flows or prefers_eigenvectors(counts, len(ridges)),
            terms=terms,
            tolerance=options.tolerance,
        )
        if not layout.needs_series:
            layout = layout._replace(terms=terms._replace(capacity=1))
        places = row.ravel() * len(counts) + column
        by_layout[layout, len(ridges)].append((Group(t, D, n, m, *ridges.T), points, places))

    jobs, positions, start = [], np.empty(len(keys), np.int64), 0
    for (layout, ridges), members in by_layout.items():
        for _, points, places in members:
            positions[points] = start + places
            start += ridges * len(layout.sizes)
        groups = Group(*map(np.stack, zip(*(member[0] for member in members), strict=True)))
        at_once = batch_size(layout, seeds, options.batch_size)
        jobs.append(Job(layout, groups, at_once, _operations(layout, ridges)))
    require_memory(64.0 * seeds * start, f"a result of {seeds:,} seeds × {start:,} points")
    return Plan(jobs, positions.reshape(sizes.n.shape))


def _moment_operations(samples: int, p: int, terms: Terms) -> float:
    return float(samples) * p * (p + 500) * (terms.capacity + 1)


def _operations(layout: Layout, ridges: int) -> float:
    samples, p = layout.room + (layout.test_samples or 0), layout.sizes[-1]
    fits = (
        10 * sum(size**3 for size in layout.sizes)
        if layout.uses_eigenvectors
        else ridges * p**3 / 2
    )
    return _moment_operations(samples, p, layout.terms) + fits + _SEED_COST


def _partition(keys: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of `keys`, with the indices at which it occurs."""
    distinct, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(which.ravel(), kind="stable")
    return list(zip(distinct, np.split(order, np.cumsum(counts)[:-1]), strict=True))
