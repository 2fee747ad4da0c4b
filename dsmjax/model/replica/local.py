"""The scalar channel where the signal is nearly linear across the prior on u.

There (w, Y) given V is nearly normal, whatever the noise level, so a few nodes are enough.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar
from numpy.polynomial import hermite_e

from dsmjax.numerics.elementary import shared

from .fold import Profile

_X_ORDER, _Z_ORDER, _HALF_SPACING = 12, 9, 0.48


class Averages(NamedTuple):
    explained: Array  # E[E[w | Y, V]²]
    test: Array  # (a²/h)·E[Var(σ(u) | Y, V)]
    log_evidence: Array  # E log P(Y/√h | V)
    mass: Array  # 1, if the quadrature is right.


def _hermite_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermite_e.hermegauss(order)
    return nodes, weights / weights.sum()


_X, _X_WEIGHTS = _hermite_rule(_X_ORDER)
_Z, _Z_WEIGHTS = _hermite_rule(_Z_ORDER)
# From a polynomial's values at the nodes to its slopes there.
_TO_SLOPES = hermite_e.hermeval(
    _X, hermite_e.hermeder(np.linalg.inv(hermite_e.hermevander(_X, _X_ORDER - 1)))
).T


def local_averages(
    profile: Profile, centres: Float[Array, " v"], std: Scalar, shift: Scalar
) -> tuple[Float[Array, "v 4"], Float[Array, " v"]]:
    """Rows of `Averages` given each of `centres` = √q·V, and an estimate of each row's error.

    `std` = √(1 − q) is that of the prior on u.

    Two rules with interleaved nodes err in opposite directions, so their mean is better than
    their difference suggests. The estimate assumes that no kink is in reach.
    """
    offsets = _HALF_SPACING * (shift - np.repeat([0, 1], len(centres)))
    first, second = jnp.split(_gauss_hermite(profile, jnp.tile(centres, 2), std, offsets), 2)
    rows = (first + second) / 2
    return rows, jnp.abs(first - second).sum(1) + jnp.abs(Averages(*rows.T).mass - 1)


def _gauss_hermite(
    profile: Profile, centres: Float[Array, " v"], std: Scalar, offsets: Float[Array, " v"]
) -> Float[Array, "v 4"]:
    """The rule is in variables that a linear signal makes standard normal: x for Y, z for w."""
    x, z = _X[:, None] + offsets[None], _Z[:, None, None] + offsets[None, None]
    slope = (_X_WEIGHTS * _X) @ profile.signal(centres[None] + std * _X[:, None])
    noise_share = jax.lax.rsqrt(1 + slope**2)[None]
    # For a linear signal, the posterior mean of w and the noise that goes with it.
    mode, noise = shared((slope[None] * noise_share * x, noise_share * x))
    # Y = at_mode + noise follows the fold's bend, so the posterior on w stays around `mode`.
    at_mode = shared(profile.signal(centres[None] + std * mode))
    dy_dx = _TO_SLOPES @ (at_mode - at_mode[_X_ORDER // 2, None]) + noise_share

    w = mode[None] + z / dy_dx[None]
    d = shared(profile.signal(centres[None, None] + std * w) - at_mode[None])
    # The Jacobians dy/dx and dw/dz cancel, and the rule's own normal weight is divided out.
    unweighted = _X[None, :, None] ** 2 + _Z[:, None, None] ** 2
    joint = shared(jnp.exp((unweighted - w**2 - (noise[None] - d) ** 2) / 2))
    mass, of_w, of_d, of_square = (jnp.tensordot(_Z_WEIGHTS, joint * f, 1) for f in (1, w, d, d**2))
    log_density = jnp.log(mass / dy_dx / np.sqrt(2 * np.pi)) - _X[:, None] ** 2 / 2
    terms = of_w**2 / mass, of_square - of_d**2 / mass, mass * log_density, mass
    return jnp.tensordot(_X_WEIGHTS, jnp.stack(terms, axis=2), 1)
