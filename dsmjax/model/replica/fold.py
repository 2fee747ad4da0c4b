"""The shape of a fold, as the replica quadrature needs it: where it turns and how steep it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from dsmjax.model.activations.kernel import Kernel
from dsmjax.model.activations.standardised import Standardised

RADIUS = 7.2  # Normal variables are cut off here. In two dimensions that drops a mass of 6e-12.
NUDGE = 1e-12  # Far enough from a jump to be on a known side of it.

_MOST_PIECES = 96
_FARTHEST = 3e5
_SAMPLES_PER_CELL = 24
_TRAVEL_PER_PANEL = 26.0


class Fold(NamedTuple):
    """A `Standardised` without its name, so that the members of a family compile only once."""

    function: Partial
    mean: Array
    std: Array
    kinks: Array
    edges: Array
    kernel: Kernel

    @classmethod
    def of(cls, f: Standardised) -> "Fold":
        # These two only guide the search, and a derivative would cost a pass for each number.
        guides = jax.lax.stop_gradient((f.edges, f.kernel))
        return cls(f.function, f.mean, f.std, f.kinks, *guides)

    def __call__(self, u: Array) -> Array:
        return (self.function(u) - self.mean) / self.std


class Ruler(NamedTuple):
    """Three increasing measures of the way from −RADIUS, to convert between."""

    u: Array
    travel: Array  # How far the signal has moved, jumps aside.
    panels: Array  # How many quadrature panels that has needed.

    def where(self, measure: str, values: Array) -> "Ruler":
        """All three at the points where one of them takes `values`, by linear interpolation."""
        marks = getattr(self, measure)
        last = len(marks) - 2

        def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            index, stride = state
            ahead = jnp.minimum(index + stride, last)
            return jnp.where(marks[ahead] <= values, ahead, index), stride >> 1

        steps = last.bit_length()
        start = jnp.zeros(values.shape, np.uint32), jnp.uint32(2 ** (steps - 1))
        index, _ = jax.lax.fori_loop(0, steps, halve, start)
        before, after = (Ruler(*(row[i] for row in self)) for i in (index, index + 1))
        low, high = getattr(before, measure), getattr(after, measure)
        share = jnp.clip((values - low) / (high - low + 1e-100), 0, 1)
        return Ruler(*(a + share * (b - a) for a, b in zip(before, after, strict=True)))


class Profile(NamedTuple):
    """The signal gain·σ(u), in units of the noise, over |u| ≤ RADIUS."""

    fold: Fold
    gain: Array
    breaks: Array  # The sorted ends of the pieces on which σ is smooth and monotone.
    ruler: Ruler

    def signal(self, u: Array) -> Array:
        return self.gain * self.fold(u)

    @property
    def has_every_piece(self) -> Array:
        return self.breaks[-1] == RADIUS

    @property
    def is_affordable(self) -> Array:
        """The cost of an average grows with the signal's range, so without bound as t → 0."""
        return self.ruler.travel[-1] < _FARTHEST


def survey(fold: Fold, gain: Array) -> Profile:
    fixed, fixed_gain = jax.lax.stop_gradient((fold, gain))
    u, rise, size = _sample(fixed)

    rising = rise > -1e-13
    # A kink moves with the fold's parameters, so it must not get a twin that stays behind.
    at_kink = (jnp.abs(u[1:-1, None] - fixed.kinks[None]) < 1e-9).any(1)
    turns = jnp.where((rising[1:] != rising[:-1]) & ~at_kink, u[1:-1], RADIUS)
    breaks = jnp.concatenate([u[:1], turns, jnp.clip(fold.kinks, -RADIUS, RADIUS)])

    step, distance = jnp.diff(u), jnp.abs(rise)
    # However loud the noise, the panels must still follow the fold itself.
    steepness = jnp.maximum(fixed_gain, 12 / (1 + size)) * distance / (step + NUDGE)
    # The term in `step` keeps the travel increasing where the fold is flat.
    moves = fixed_gain * distance + 1e-6 * step
    travel, panels = _accumulate(step, moves, _TRAVEL_PER_PANEL / (steepness + NUDGE))
    return Profile(fold, gain, jnp.sort(breaks)[: _MOST_PIECES + 1], Ruler(u, travel, panels))


def _sample(fold: Fold) -> tuple[Array, Array, Array]:
    """Points u, and between each pair the change in σ, jumps aside, and the size of σ."""
    cuts = jnp.concatenate([np.linspace(-RADIUS, RADIUS, 48), fold.edges, fold.kinks])
    cuts = jnp.sort(jnp.clip(cuts, -RADIUS, RADIUS))
    left, right = cuts[:-1, None], cuts[1:, None]
    u = left + (right - left) * np.linspace(0, 1, _SAMPLES_PER_CELL + 1)[None]
    values = fold(jnp.clip(u, left + NUDGE, right - NUDGE))
    return jnp.append(u[:, :-1], RADIUS), jnp.diff(values).ravel(), jnp.abs(values[:, 1:]).ravel()


def _accumulate(steps: Array, moves: Array, widths: Array) -> tuple[Array, Array]:
    """Running totals of `moves`, and of the panels that cover `steps` at these `widths`.

    Beside a steep stretch, a panel is made no wider than twice its distance from it.
    """

    def narrow(beside: Array, here: Array) -> tuple[Array, Array]:
        width = jnp.minimum(here[0], beside + 2 * here[1])
        return width, here.at[0].set(width)

    def add(totals: Array, here: Array) -> tuple[Array, Array]:
        totals += jnp.stack([here[2], here[1] / here[0]])
        return totals, totals

    rows = jnp.stack([widths, steps, moves], axis=1)
    for reverse in (False, True):
        _, rows = jax.lax.scan(narrow, jnp.array(np.inf, float), rows, reverse=reverse)
    # A loop compiles several times faster than `cumsum`.
    _, totals = jax.lax.scan(add, jnp.zeros(2), rows)
    return jnp.append(0.0, totals[:, 0]), jnp.append(0.0, totals[:, 1])
