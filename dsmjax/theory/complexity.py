"""The fewest samples that bring h²·(score error) down to ε."""

import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..model.catalogue import NonlinearityLike
from ..model.data import AbstractData
from ..numerics.bracket import find_root
from ..numerics.crossings import Crossings, bracket_crossings
from ..numerics.status import AbstractResult, Status, first_failure, flag, stand_in, unless
from .learning_curve import score_error
from .points import Model, Points, pose
from .settings import Settings, map_settings, prepare_settings, solve_test

# The error is linear in ψn this many times below its finest scale, and in 1/ψn as far above.
_TAIL = 10.0
# How far into those tails a crossing is looked for. Any further, it is lost in rounding.
_DEPTH = 1e13
# test − E* is all rounding error below this share of E*.
_SMALLEST_EXCESS = 1e-12


class Case(enum.IntEnum):
    """Which kind of answer `sample_complexity` found."""

    FAILED = -1
    FINITE = 0  # The error starts above ε, and falls to it.
    NEVER = 1  # No ψn is enough.
    AT_ONCE = 2  # The error is at most ε as ψn → 0.


class SampleComplexity(AbstractResult):
    """How many samples per dimension are needed for h²·(score error) ≤ ε.

    Attributes:
        psi_n: the smallest ψn that is enough: inf if none is, and 0 if the smallest already are.
        case: a `Case` per point, which says which of those three holds.
        psi_n_stable: the ψn past which every ψn is enough. It exceeds `psi_n` if the error
            rises above ε again. It is 0 if every ψn is enough, and inf if `floor` exceeds ε.
        floor: h²·(score error) at ψn = ∞. With `times`, the largest among them.
        status: a `Status` per point.
    """

    psi_n: Array
    case: Array
    psi_n_stable: Array
    floor: Array
    status: Array


def sample_complexity(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: ArrayLike | None = None,
    psi_p: ArrayLike,
    lam: ArrayLike,
    eps: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    times: ArrayLike | list[Any] | None = None,
) -> SampleComplexity:
    """The smallest ψn at which h²·(score error) ≤ `eps`.

    The error is not monotone in ψn, so this finds its first and its last crossing of `eps`. All
    numbers but `times` broadcast with each other and with the data's `psi_D`.

    Args:
        data, activation, t, psi_p, lam, m, d: as for `learning_curve`.
        eps: the bound ε.
        times: instead of `t`, a list of times at all of which the bound must hold.
    """
    numbers = dict(psi_p=psi_p, lam=lam, eps=eps, m=m, d=d)
    return fewest_samples(*prepare_settings(data, activation, t, times, **numbers))


@jax.jit
def fewest_samples(model: Model, settings: Settings) -> SampleComplexity:
    return map_settings(functools.partial(_search, model), model, settings, width=2)


def _search(model: Model, points: Points, exact_test: Array) -> SampleComplexity:
    """For arrays of shape (times, settings)."""
    h = points.levels.h
    allowed_test = exact_test + points.numbers["eps"] / h
    curve = _Curve(model, points, allowed_test)
    crossings = _bracket(jax.lax.stop_gradient(curve))
    (first, last), converged = _refine(curve, crossings)
    limit, _, limit_status = solve_test(model, points, psi_n=jnp.inf)
    floor = (h**2 * score_error(limit, exact_test, h)).max(0)

    never = ~(crossings.starts_below | crossings.first.found)
    case = jnp.select([crossings.starts_below, never], [Case.AT_ONCE, Case.NEVER], Case.FINITE)
    psi_n = jnp.select([crossings.starts_below, never], [0.0, jnp.inf], first)
    stable = jnp.select([~crossings.ends_below, ~crossings.last.found], [jnp.inf, 0.0], last)
    is_resolved = never | (allowed_test > exact_test * (1 + _SMALLEST_EXCESS)).all(0)
    status = first_failure(
        limit_status.max(0),
        unless(is_resolved, Status.OUT_OF_RANGE),
        unless(crossings.finished & converged, Status.NOT_CONVERGED),
    )
    psi_n, stable, floor = (flag(status == 0, x) for x in (psi_n, stable, floor))
    case = jnp.where(status == 0, case, Case.FAILED).astype(jnp.int8)
    return SampleComplexity(psi_n, case, stable, floor, status)


class _Curve(NamedTuple):
    """The error against ψn, for arrays of shape (times, settings)."""

    model: Model
    points: Points
    allowed_test: Array

    def excess(self, psi_n: Array) -> tuple[Array, tuple[Array, ...]]:
        """log(test/allowed), at most 0 where `psi_n` is enough, and the equations' root."""
        test, root, _ = solve_test(self.model, self.points, psi_n=psi_n[None])
        return jnp.log(test / self.allowed_test), root


def _bracket(curve: _Curve) -> Crossings:
    """Brackets in log ψn. The walk is along x = log((ψn + low)/(ψn + high)), which is finite."""
    low, high = _scales(curve)

    def psi_n_at(x: Array) -> Array:
        return low * jnp.expm1(x - origin) / -jnp.expm1(x)

    def curves(x: Array) -> tuple[Array, Array]:
        psi_n = psi_n_at(x)
        excess, (*shares, omega) = curve.excess(psi_n)
        # However narrow a peak is in ψn, it is broad in the logs of the unknowns. y and y₂
        # vanish with ψn, which the factor undoes.
        unknowns = [omega, *(y * (1 + low / psi_n)[None] for y in shares)]
        return excess, jnp.stack([jnp.broadcast_to(x, omega.shape), *map(jnp.log, unknowns)])

    origin = jnp.log(low / high)
    crossings = bracket_crossings(curves, origin + 1 / _DEPTH, jnp.full_like(low, -1 / _DEPTH))
    first, last = (
        bracket._replace(
            above=jnp.log(psi_n_at(bracket.above)), below=jnp.log(psi_n_at(bracket.below))
        )
        for bracket in (crossings.first, crossings.last)
    )
    return crossings._replace(first=first, last=last)


def _scales(curve: _Curve) -> tuple[Array, Array]:
    """The ψn below and above which the error has no feature."""
    points = jax.tree.map(jnp.ravel, curve.points)
    p = pose(curve.model, points._replace(numbers=points.numbers | {"psi_n": 1.0}))
    # The fewest dimensions that the signal can occupy, and how few samples can then fill them.
    power = p.mu2 + curve.model.kernel.powers[1]
    occupied = jnp.minimum(p.psi_p * power / (power + p.ridge), 1 / p.spectrum.mean_square)
    draws = 1.0 if p.m is None else jnp.where(p.m < jnp.inf, p.m, 1.0)
    finest = jnp.maximum(p.a2 * occupied / draws, 1e-30).reshape(curve.allowed_test.shape)
    return finest.min(0) / _TAIL, curve.points.numbers["psi_p"][0] * _TAIL


def _refine(curve: _Curve, crossings: Crossings) -> tuple[Array, Array]:
    """The ψn in the first and the last bracket, and whether both were found where they exist."""
    above, below, found = jax.tree.map(jnp.append, crossings.first, crossings.last)
    points, allowed = jax.tree.map(lambda x: jnp.tile(x, (1, 2)), curve[1:])
    twice = _Curve(curve.model, points, allowed)

    def worst_excess(log_psi_n: Array) -> Array:
        return jnp.where(found, twice.excess(jnp.exp(log_psi_n))[0].max(0), 0)

    root = find_root(worst_excess, above, below, tolerance=1e-10)
    return jnp.exp(root.value).reshape(2, -1), root.converged.reshape(2, -1).all(0)
