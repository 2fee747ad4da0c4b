"""The shape of a fold, as the replica quadrature needs it: where it turns and how steep it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Scalar

from dsmjax.model.activations.kernel import Kernel
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.polynomials import find_piece, look_up

RADIUS = 7.2  # Normal variables are cut off here. In two dimensions that drops a mass of 6e-12.
NUDGE = 1e-12  # Far enough from a jump to be on a known side of it.

_MOST_PIECES = 96
_MOST_VARIATION = 3e5
_SAMPLES_PER_CELL = 24
_VARIATION_PER_PANEL = 26.0


class Fold(NamedTuple):
    """A `Standardised` without its name, so that the members of a family compile only once."""

    function: Partial
    mean: Scalar
    std: Scalar
    kinks: Float[Array, " kink"]
    edges: Float[Array, " edge"]
    kernel: Kernel

    @classmethod
    def of(cls, f: Standardised) -> "Fold":
        # These two only guide the search, and a derivative would cost a pass for each number.
        guides = jax.lax.stop_gradient((f.edges, f.kernel))
        return cls(f.function, f.mean, f.std, f.kinks, *guides)

    def __call__(self, u: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return (self.function(u) - self.mean) / self.std


class Mesh(NamedTuple):
    """Three increasing coordinates along u, each from u = −RADIUS.

    Even steps in `panels` give edges that are dense where the signal is steep, and `variation`
    finds where on a monotone piece the signal takes a given value.
    """

    u: Float[Array, " point"]
    variation: Float[Array, " point"]  # The signal's total variation so far, jumps aside.
    panels: Float[Array, " point"]  # How many quadrature panels that has needed.

    def interpolate(self, known: Float[Array, " point"], values: Float[Array, " n"]) -> "Mesh":
        """All three coordinates at the points where one of them, `known`, takes `values`."""
        index = find_piece(known, values, unroll=False)
        low, high = look_up(known, index), look_up(known, index + 1)
        share = jnp.clip((values - low) / (high - low + 1e-100), 0, 1)
        ends = ((look_up(row, index), look_up(row, index + 1)) for row in self)
        return Mesh(*(before + share * (after - before) for before, after in ends))


class Profile(NamedTuple):
    """The signal gain·σ(u), in units of the noise, over |u| ≤ RADIUS."""

    fold: Fold
    gain: Scalar
    breaks: Float[
        Array, " piece+1"
    ]  # The sorted ends of the pieces on which σ is smooth and monotone.
    mesh: Mesh

    def signal(self, u: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.gain * self.fold(u)

    @property
    def has_every_piece(self) -> Scalar:
        return self.breaks[-1] == RADIUS

    @property
    def is_affordable(self) -> Scalar:
        """The cost of an average grows with the signal's range, so without bound as t → 0."""
        return self.mesh.variation[-1] < _MOST_VARIATION


def make_profile(fold: Fold, gain: Scalar) -> Profile:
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
    # The term in `step` keeps the variation increasing where the fold is flat.
    moves = fixed_gain * distance + 1e-6 * step
    variation, panels = _accumulate(step, moves, _VARIATION_PER_PANEL / (steepness + NUDGE))
    return Profile(fold, gain, jnp.sort(breaks)[: _MOST_PIECES + 1], Mesh(u, variation, panels))


def _sample(fold: Fold) -> tuple[Array, Array, Array]:
    """Points u, and between each pair the change in σ, jumps aside, and the size of σ."""
    cuts = jnp.concatenate([np.linspace(-RADIUS, RADIUS, 48), fold.edges, fold.kinks])
    cuts = jnp.sort(jnp.clip(cuts, -RADIUS, RADIUS))
    left, right = cuts[:-1, None], cuts[1:, None]
    u = left + (right - left) * np.linspace(0, 1, _SAMPLES_PER_CELL + 1)[None]
    values = fold(jnp.clip(u, left + NUDGE, right - NUDGE))
    return jnp.append(u[:, :-1], RADIUS), jnp.diff(values).ravel(), jnp.abs(values[:, 1:]).ravel()


def _accumulate(
    steps: Float[Array, " cell"], moves: Float[Array, " cell"], widths: Float[Array, " cell"]
) -> tuple[Array, Array]:
    """Running totals of `moves`, and of the panels that cover `steps` at these `widths`.

    Beside a steep stretch, a panel is made no wider than twice its distance from it.
    """

    def narrow(beside: Scalar, here: Float[Array, "3"]) -> tuple[Array, Array]:
        width = jnp.minimum(here[0], beside + 2 * here[1])
        return width, here.at[0].set(width)

    def add(totals: Float[Array, "2"], here: Float[Array, "3"]) -> tuple[Array, Array]:
        totals += jnp.stack([here[2], here[1] / here[0]])
        return totals, totals

    rows = jnp.stack([widths, steps, moves], axis=1)
    for reverse in (False, True):
        _, rows = jax.lax.scan(narrow, jnp.array(np.inf, float), rows, reverse=reverse)
    # A loop compiles several times faster than `cumsum`.
    _, totals = jax.lax.scan(add, jnp.zeros(2), rows)
    return jnp.append(0.0, totals[:, 0]), jnp.append(0.0, totals[:, 1])
