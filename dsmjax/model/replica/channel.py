"""Averages over the scalar channel Y = a·σ(u) + √h·Z, with u = √q·V + √(1 − q)·w.

They are triple integrals, and each variable has the rule that suits it:

    V   adaptive panels, split around the fold's kinks;
    y   the trapezoid rule in units of √h, since P(y | V) has no finer detail;
    u   Gauss–Legendre panels, only where both the prior and the likelihood have weight.

Nearby values of V share their nodes in u and y, which makes the sum over u a matrix product.
Those two rules serve only the values of V at which the far cheaper `local_averages` fails.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Scalar

from dsmjax.numerics.quadrature.marching import integrate
from dsmjax.numerics.quadrature.panels import panel_rule

from .fold import NUDGE, RADIUS, Mesh, Profile
from .local import Averages, local_averages

_V_TOLERANCE, _LOCAL_TOLERANCE = 1e-6, 1e-9
_Y_STEP, _Y_BLOCK = 0.62, 40
_U_ORDER, _STDS_PER_PANEL = 32, 16.0
_NEARBY = 20.0  # In stds. Across a wider gap, the nodes between two priors would be wasted.


class _Rule(NamedTuple):
    """What the two inner integrals share at one overlap."""

    profile: Profile
    std: Scalar  # Of the prior on u: √(1 − q).
    mesh: Mesh  # The profile's, with the panels that the prior needs too.
    y_step: Scalar
    shift: Scalar


class _Pieces(NamedTuple):
    """The fold's monotone pieces, cut to where the priors on u have weight."""

    ends: Float[Array, "piece 2"]
    signals: Float[Array, "piece 2"]  # At those ends.
    first: Scalar  # Pieces outside first ≤ index < stop are empty.
    stop: Scalar


_Moments = tuple[Float[Array, "3 v y"], Float[Array, " v"]]


def averages(profile: Profile, depth: Scalar, fineness: Scalar, shift: Scalar) -> Averages:
    """The averages at the overlap q = 1 − exp(−depth).

    `fineness` ≥ 1 refines all three rules. `shift`, in [0, 1), moves their nodes, which changes
    the result by about its error.
    """
    root_q, std = jnp.sqrt(-jnp.expm1(-depth)), jnp.exp(-depth / 2)
    panels = profile.mesh.panels + profile.mesh.u / (_STDS_PER_PANEL * std)
    mesh = profile.mesh._replace(panels=fineness * panels)
    rule = _Rule(profile, std, mesh, _Y_STEP / fineness, shift)

    def integrand(v: Float[Array, " v"]) -> Float[Array, "v 4"]:
        centres, reach = root_q * v, std * jnp.sqrt(jnp.maximum(RADIUS**2 - v**2, 0))
        rows, error = local_averages(profile, centres, std, shift)
        is_smooth = (jnp.abs(centres[:, None] - profile.fold.kinks[None]) > reach[:, None]).all(1)
        is_done = is_smooth & (_normal(v) * error < _LOCAL_TOLERANCE / fineness**6)

        def add_group(state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_done, rows = state
            ends_group = jnp.append((jnp.diff(centres) > _NEARBY * std) | is_done[1:], True)
            group = ~is_done & (np.arange(len(v)) <= jnp.argmax(ends_group & ~is_done))
            low = (centres - reach).min(where=group, initial=np.inf)
            high = (centres + reach).max(where=group, initial=-np.inf)
            rows = jnp.where(group[:, None], _over_y(rule, centres, low, high), rows)
            return is_done | group, rows

        _, rows = jax.lax.while_loop(lambda state: ~state[0].all(), add_group, (is_done, rows))
        return _normal(v)[:, None] * rows

    # A kink shows in V as a feature one std wide, which wide panels could step over.
    beside_kinks = profile.fold.kinks[:, None] + std * np.array([[-RADIUS, RADIUS]])
    stops = jnp.where(std < 0.2, beside_kinks.ravel() / root_q, RADIUS)
    stops = jnp.append(jnp.clip(stops, -RADIUS, RADIUS), np.array([-RADIUS, RADIUS]))
    first_width = RADIUS * (0.9 + 0.2 * shift)
    size = len(Averages._fields)
    return Averages(*integrate(integrand, size, stops, first_width, _V_TOLERANCE / fineness**6))


def _over_y(
    rule: _Rule, centres: Float[Array, " v"], low: Scalar, high: Scalar
) -> Float[Array, "v 4"]:
    """Rows of `Averages` given each of `centres` = √q·V, counting u from `low` to `high` only."""
    breaks = jnp.clip(rule.profile.breaks, low, high)
    ends = jnp.stack([breaks[:-1], breaks[1:]], axis=1)
    signals = stop_gradient(rule.profile.signal(ends + np.array([[NUDGE, -NUDGE]])))
    used = ends[:, 1] > ends[:, 0]
    pieces = _Pieces(ends, signals, jnp.argmax(used), len(used) - jnp.argmax(used[::-1]))
    weakest = signals.min(where=used[:, None], initial=np.inf)
    strongest = signals.max(where=used[:, None], initial=-np.inf)
    start = weakest - RADIUS - rule.shift * rule.y_step

    def add_block(index: Scalar, total: Float[Array, "v 4"]) -> Float[Array, "v 4"]:
        y = start + rule.y_step * (index * _Y_BLOCK + np.arange(_Y_BLOCK))
        # Moments of the signal are taken about a nearby value, so that they do not cancel.
        origin = jnp.clip(y[_Y_BLOCK // 2], weakest, strongest)
        (density, w, signal), square = _over_u(rule, pieces, centres, y, origin)
        safe = jnp.maximum(density, 1e-60)
        terms = jnp.stack([w**2 / safe, -(signal**2) / safe, density * jnp.log(safe), density])
        return total + rule.y_step * terms.sum(2).at[1].add(square).T

    blocks = jnp.ceil((strongest + RADIUS - start) / (rule.y_step * _Y_BLOCK))
    zeros = jnp.zeros((len(centres), len(Averages._fields)))
    return jax.lax.fori_loop(
        0, jnp.where(jnp.isfinite(blocks), blocks, 0).astype(int), add_block, zeros
    )


def _over_u(
    rule: _Rule, pieces: _Pieces, centres: Float[Array, " v"], y: Float[Array, " y"], origin: Scalar
) -> _Moments:
    """∫ P(u, y | V)·(1, w, d) du for each V and y, where d is the signal less `origin`.

    Then the same for d², summed over y. The panels do not depend on y, only the choice among
    them does. Their error in P(y | V) then oscillates in y, and cancels to first order.
    """
    mesh = rule.mesh

    def add_piece(index: Scalar, sums: _Moments) -> _Moments:
        ends, (at_left, at_right) = pieces.ends[index], pieces.signals[index]
        _, (variation, _), (begin, end) = mesh.interpolate(mesh.u, stop_gradient(ends))
        count = jnp.ceil(end - begin)
        size = (end - begin) / jnp.maximum(count, 1)
        # Only the panels on which the signal comes within RADIUS of some y.
        near = jnp.stack([y[0] - RADIUS, y[-1] + RADIUS]) - at_left
        near = variation + jnp.where(at_right >= at_left, near, -near[::-1])
        first, stop = jnp.clip(
            (mesh.interpolate(mesh.variation, near).panels - begin) / size, 0, count
        )

        def add_panel(panel: Scalar, sums: _Moments) -> _Moments:
            k = panel + np.arange(2)
            edges = mesh.interpolate(mesh.panels, begin + k * size).u
            # The outer edges follow a kink that moves, which gives a jump its derivative.
            edges = jnp.where(k <= 0, ends[0], jnp.where(k >= count, ends[1], edges))
            u, weights = panel_rule(edges, _U_ORDER)
            w = (u[None] - centres[:, None]) / rule.std
            prior = weights[None] / rule.std * _normal(w)
            d = rule.profile.signal(u) - origin
            likelihood = _normal((y - origin)[None] - d[:, None])
            moments = jnp.stack([prior, prior * w, prior * d[None]]) @ likelihood
            return sums[0] + moments, sums[1] + prior @ (d**2 * likelihood.sum(1))

        stop = jnp.where(stop > first, jnp.ceil(stop), 0)
        return jax.lax.fori_loop(first.astype(int), stop.astype(int), add_panel, sums)

    zeros = jnp.zeros((3, len(centres), len(y))), jnp.zeros(len(centres))
    return jax.lax.fori_loop(pieces.first, pieces.stop, add_piece, zeros)


def _normal(x: Array) -> Array:
    return jnp.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
