"""The channel's averages as piecewise polynomials in the overlap, for one fold and one time.

The variable is the depth −log(1 − q), in which they are smooth however close q comes to 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Scalar
from numpy.polynomial import chebyshev

from dsmjax.numerics.polynomials import to_monomials

from .bounds import falling_above, rising_until
from .channel import averages
from .fold import Profile
from .local import Averages

_NODES, _MOST_PANELS, _MOST_TRIES = 16, 32, 64
_TOLERANCE, _WORST_KEPT = 1e-8, 1e-6
_FIRST_WIDTH, _NARROWEST, _FINEST = 1.0, 1e-6, 3.0
_DEEPEST = 40.0  # Beyond this, √(1 − q) is lost in the rounding of u.
_REPEATED = 4  # This node is computed twice.
_GOLDEN = (5**0.5 - 1) / 2

_POINTS = chebyshev.chebpts2(_NODES)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_POINTS, _NODES - 1))


class Panel(NamedTuple):
    """One range of depths or, with a leading axis, several."""

    left: Float[Array, "*panel"]
    width: Float[Array, "*panel"]
    powers: Float[Array, "*panel power 4"]  # In a variable that runs from −1 to 1.
    error: Float[Array, "*panel"]  # An estimate, of quadrature and interpolation together.

    def at(self, depth: Scalar, derivative: int = 0) -> Averages:
        degrees = np.arange(_NODES - derivative)
        factors = np.prod(degrees[:, None] + np.arange(1, derivative + 1), axis=1)
        x = 2 * (depth - self.left) / self.width - 1
        return Averages(
            *(factors * x**degrees * (2 / self.width) ** derivative) @ self.powers[derivative:]
        )


class OverlapTable(NamedTuple):
    panels: Panel  # In order of depth. Only the first `filled` hold values.
    filled: Scalar
    least_psi_D: Scalar  # For larger ratios, every maximum of f lies inside the table.

    @classmethod
    def empty(cls) -> "OverlapTable":
        zeros = jnp.zeros(_MOST_PANELS)
        powers = jnp.zeros((_MOST_PANELS, _NODES, len(Averages._fields)))
        return cls(Panel(zeros, zeros, powers, zeros), jnp.zeros((), int), jnp.array(np.inf, float))

    def panel(self, index: Scalar) -> Panel:
        return Panel(*(rows[index] for rows in self.panels))

    def scan(self, per_panel: int) -> tuple[Float[Array, " cell"], Float[Array, " cell"]]:
        """Depths that divide each panel evenly, and `explained` at each. Unfilled panels give 0."""
        shares = np.arange(per_panel) / per_panel
        depths = self.panels.left[:, None] + self.panels.width[:, None] * shares[None]
        basis = np.vander(2 * shares - 1, _NODES, increasing=True)
        return depths.ravel(), (self.panels.powers[..., 0] @ basis.T).ravel()


class _Tabulation(NamedTuple):
    table: OverlapTable
    left: Scalar
    width: Scalar
    fineness: Scalar
    values: Float[Array, "node+1 4"]  # The repeat is last. The first is the last panel's last.
    tries: Scalar


def overlap_table(profile: Profile, psi_D: Scalar) -> OverlapTable:
    """Add panels until the table holds every maximum of f for ratios from `psi_D` up.

    It stops short if it cannot. The panels do not depend on `psi_D`, only their number does.
    """

    def unfinished(state: _Tabulation) -> Scalar:
        fits = (state.table.filled < _MOST_PANELS) & (state.left < _DEEPEST)
        is_converging = (state.tries < _MOST_TRIES) & (state.width > _NARROWEST)
        return (psi_D <= state.table.least_psi_D) & fits & is_converging

    def try_panel(state: _Tabulation) -> _Tabulation:
        table, right = state.table, state.left + state.width

        def fill(i: Scalar, values: Float[Array, "node+1 4"]) -> Array:
            node = jnp.where(i < _NODES, i, _REPEATED)
            depth = state.left + state.width * jnp.asarray((_POINTS + 1) / 2)[node]
            # Each value has its own quadrature grids, so that their errors show up as roughness.
            shift = i * _GOLDEN % 1
            return values.at[i].set(jnp.stack(averages(profile, depth, state.fineness, shift)))

        values = jax.lax.fori_loop(jnp.minimum(table.filled, 1), _NODES + 1, fill, state.values)
        series = _TO_CHEBYSHEV @ values[:-1]
        evidence = stop_gradient((series, values[-1] - values[_REPEATED]))
        error, accepted, growth, refinement = _control_error(*evidence, state.fineness)
        panel = Panel(state.left, state.width, to_monomials(series.T).T, error)
        slot = jnp.where(accepted, table.filled, _MOST_PANELS)
        panels = jax.tree.map(
            lambda rows, row: rows.at[slot].set(row, mode="drop"), table.panels, panel
        )
        least_psi_D = jnp.where(accepted, falling_above(profile, right), table.least_psi_D)
        return _Tabulation(
            OverlapTable(panels, table.filled + accepted, least_psi_D),
            jnp.where(accepted, right, state.left),
            state.width * growth,
            state.fineness * refinement,
            values.at[0].set(values[jnp.where(accepted, _NODES - 1, 0)]),
            state.tries + 1,
        )

    left = rising_until(profile)
    # The averages grow smoother with depth.
    width = jnp.where(profile.has_every_piece & profile.is_affordable, _FIRST_WIDTH + left / 2, 0)
    values = jnp.zeros((_NODES + 1, len(Averages._fields)))
    start = _Tabulation(OverlapTable.empty(), left, width, jnp.ones(()), values, jnp.zeros((), int))
    return jax.lax.while_loop(unfinished, try_panel, start).table


def _control_error(
    series: Float[Array, "node 4"], scatter: Float[Array, "4"], fineness: Scalar
) -> tuple[Scalar, ...]:
    """A panel's error, whether to keep it, and factors for the next width and fineness.

    `scatter` is the difference between two quadratures at one node. If it accounts for the
    error, the values must improve. If not, the panel must shrink.
    """
    tail = jnp.abs(series[-3:]).sum(0).max()
    lost_mass = jnp.abs(1 - Averages(*series[0]).mass)
    noise = jnp.maximum(jnp.abs(scatter).max(), lost_mass)
    error = jnp.maximum(tail, noise)
    is_noisy, can_refine = 10 * noise > error, fineness < _FINEST
    accepted = error < jnp.where(is_noisy & ~can_refine, _WORST_KEPT, _TOLERANCE)
    refine = ~accepted & is_noisy & can_refine
    wider = jnp.clip((_TOLERANCE / error) ** (1 / 10), jnp.where(is_noisy, 1.6, 1), 3)
    narrower = jnp.clip(0.8 * (_TOLERANCE / error) ** (1 / 6), 0.15, 0.6)
    growth = jnp.where(accepted, wider, jnp.where(refine, 1, narrower))
    return error, accepted, growth, jnp.where(refine, 1.4, 1)
