"""The replica formula: the global maximum of the free energy over the overlap q.

f(q) = q/2 + ½ log(1 − q) + Ψ(q)/ψ_D has the slope (E[E[w | Y, V]²] − ψ_D·q)/(2ψ_D(1 − q)).
Only the table of the channel's averages is costly, and it does not depend on ψ_D.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float, Scalar

from dsmjax.execution.shards import on_each_shard
from dsmjax.execution.threads import on_threads
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.solvers.bracket import bracketed_root
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless

from .fold import Fold, make_profile
from .forward_mode import pointwise
from .table import OverlapTable, Panel, overlap_table

# A point is flagged if its estimated error exceeds one of these. The overlap is allowed more,
# because at a continuous transition its error is the square root of the table's.
_TEST_TOLERANCE, _OVERLAP_TOLERANCE = 1e-7, 1e-4
_SCAN_PER_PANEL, _BATCH = 64, 16


class Maximum(NamedTuple):
    test: Array
    overlap: Array
    free_energy: Array
    status: Array


class _Time(NamedTuple):
    """All that the points at one time share."""

    t: Scalar
    table: OverlapTable
    depths: Float[Array, " cell"]
    overlaps: Float[Array, " cell"]
    explained: Float[Array, " cell"]
    is_affordable: Scalar


class _Peak(NamedTuple):
    """A local maximum of f."""

    panel: Scalar
    depth: Scalar
    height: Scalar  # ψ_D·f, less a term that does not depend on q.
    lead: Scalar  # Over the next highest, less the errors of both.
    converged: Scalar


def maximise(fold: Fold, t: Array, psi_D: Array) -> Maximum:
    """The maximum at each point of `t` and `psi_D`, broadcast. Failed points hold zeros."""
    solve = _in_one_loop if is_traced((fold, t, psi_D)) else _time_by_time
    return solve(fold, (t, psi_D))


@jax.jit
@on_each_shard
def _in_one_loop(fold: Fold, points: tuple[Array, Array]) -> Maximum:
    t, psi_D = jnp.broadcast_arrays(*points)
    rows = _solve((t.ravel(), psi_D.ravel()), fold) if t.size else jnp.zeros((0, 4))
    return _unpacked(rows, t.shape)


def _time_by_time(fold: Fold, points: tuple[Any, Any]) -> Maximum:
    """Each time is a call of its own, so that all cores work and no shape compiles anew."""
    t, psi_D = np.broadcast_arrays(*points)
    times, ratios, rows = t.ravel(), psi_D.ravel(), np.zeros((t.size, len(Maximum._fields)))

    def solve(points: np.ndarray) -> None:
        time = _at_time(fold, times[points[0]], ratios[points].min())
        for batch in np.split(points, range(_BATCH, len(points), _BATCH)):
            rows[batch] = np.asarray(_rows(time, np.resize(ratios[batch], _BATCH)))[: len(batch)]

    order = np.argsort(times)  # The slow times go first, and the quick ones fill the gaps.
    groups = np.split(order, np.unique(times[order], return_index=True)[1])[1:]
    list(on_threads(solve, groups))
    return _unpacked(rows, t.shape)


def _unpacked(rows: Any, shape: tuple[int, ...]) -> Maximum:
    found = Maximum(*(column.reshape(shape) for column in rows.T))
    return found._replace(status=found.status.astype(np.int8))


@pointwise
@jax.jit
def _solve(columns: tuple[Array, ...], fold: Fold) -> Array:
    """Rows of `Maximum`. In sorted order, the first point at each time needs the longest table."""

    def visit(time: _Time, point: tuple[Array, ...]) -> tuple[_Time, Array]:
        t, psi_D = point
        time = jax.lax.cond(t == time.t, lambda: time, lambda: _at_time(fold, t, psi_D))
        return time, jnp.stack(_global_maximum(time, psi_D))

    order = jnp.lexsort(stop_gradient(columns[::-1]))
    no_time = _scanned(jnp.array(np.nan, float), OverlapTable.empty(), jnp.array(False))
    _, rows = jax.lax.scan(visit, no_time, tuple(column[order] for column in columns))
    return jnp.zeros_like(rows).at[order].set(rows)


@jax.jit
def _at_time(fold: Fold, t: Scalar, least_psi_D: Scalar) -> _Time:
    profile = make_profile(fold, jnp.exp(-t) / jnp.sqrt(signal_and_noise(t)[1]))
    return _scanned(t, overlap_table(profile, least_psi_D), profile.is_affordable)


@jax.jit
def _rows(time: _Time, psi_D: Float[Array, " point"]) -> Float[Array, "point 4"]:
    """Rows of `Maximum`. The fold plays no part, so this compiles once for all of them."""
    return jax.lax.map(lambda ratio: jnp.stack(_global_maximum(time, ratio)), psi_D)


def _scanned(t: Scalar, table: OverlapTable, is_affordable: Scalar) -> _Time:
    depths, explained = stop_gradient(table.scan(_SCAN_PER_PANEL))
    return _Time(t, table, depths, -jnp.expm1(-depths), explained, is_affordable)


def _global_maximum(time: _Time, psi_D: Scalar) -> Maximum:
    peak = _highest_peak(time, psi_D)
    panel = time.table.panel(peak.panel)
    is_accurate = _is_accurate(*stop_gradient((panel, peak.depth, psi_D))) & (peak.lead > 0)
    status = first_failure(
        unless(time.is_affordable, Status.OUT_OF_RANGE),
        unless(psi_D > time.table.least_psi_D, Status.UNRESOLVED),
        unless(peak.converged, Status.NOT_CONVERGED),
        unless(is_accurate, Status.UNRESOLVED),
    )
    overlap = -jnp.expm1(-peak.depth)
    overlap -= stop_gradient(jnp.minimum(overlap, 0))  # Rounding can put q* = 0 just below it.
    free_energy = (peak.height - jnp.log(signal_and_noise(time.t)[1]) / 2) / psi_D
    found = Maximum(panel.at(peak.depth).test, overlap, free_energy, status)
    # Zeros, so that the derivatives at a failed point are not NaN.
    found = jax.tree.map(lambda value: jnp.where(status == 0, value, 0.0), found)
    return found._replace(status=status.astype(float))


def _highest_peak(time: _Time, psi_D: Scalar) -> _Peak:
    """Refine every cell of the scan in which f stops rising, and keep the best."""
    cells = np.arange(len(time.depths))
    rises = (time.explained > psi_D * time.overlaps) | (cells == 0)  # Tables start where f′ ≥ 0.
    has_peak = rises & ~jnp.append(rises[1:], False)

    def next_cell(after: Array | int) -> Array:
        return jnp.where(has_peak & (cells > after), cells, len(cells)).min()

    def refine(state: tuple[Array, _Peak]) -> tuple[Array, _Peak]:
        cell, best = state
        index = cell // _SCAN_PER_PANEL
        panel, left = time.table.panel(index), time.depths[cell]
        depth, converged = bracketed_root(
            lambda depth: panel.at(depth).explained + psi_D * jnp.expm1(-depth),
            positive=left,
            negative=left + panel.width / _SCAN_PER_PANEL,
        )
        height = panel.at(depth).log_evidence - psi_D * (jnp.expm1(-depth) + depth) / 2
        wins = height > best.height
        lead = jnp.abs(height - best.height) - panel.error - time.table.panels.error[best.panel]
        converged &= best.converged
        new = _Peak(index, depth, height, lead, converged)
        old = best._replace(lead=jnp.minimum(lead, best.lead), converged=converged)
        return next_cell(cell), jax.tree.map(lambda a, b: jnp.where(wins, a, b), new, old)

    zero, lowest = jnp.zeros(()), jnp.array(-np.inf, float)
    start = next_cell(-1), _Peak(jnp.zeros((), int), zero, lowest, zero, jnp.array(True))
    return jax.lax.while_loop(lambda state: state[0] < len(cells), refine, start)[1]


def _is_accurate(panel: Panel, depth: Scalar, psi_D: Scalar) -> Array:
    """Carry the table's error through f′ = 0, to E* and to the overlap."""
    slope, curve, rest = panel.at(depth, 1), panel.at(depth, 2), jnp.exp(-depth)
    first, second = slope.explained - psi_D * rest, curve.explained + psi_D * rest
    drift = panel.error / jnp.sqrt(first**2 + panel.error * jnp.abs(second))
    test_error = panel.error + jnp.abs(slope.test) * drift
    return (test_error < _TEST_TOLERANCE) & (rest * drift < _OVERLAP_TOLERANCE)
