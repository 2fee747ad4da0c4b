"""Cheap bounds on the depths −log(1 − q) at which the free energy f can have a maximum.

f rises where `explained` = E[E[w | Y, V]²] exceeds ψ_D·q, and falls where it is less.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Scalar

from .fold import Profile

_STEP, _DEEPEST = 0.25, 5.0
_MARGIN = 1.1  # For the error of the plain grids, which ignore kinks.


def rising_until(profile: Profile) -> Scalar:
    """A depth up to which f rises for every ψ_D ≤ 1.

    No estimator of w explains more than the posterior mean, and the best linear one explains
    Cov(w, Y | V)²/Var(Y | V). Past `_DEEPEST`, the grid in V could step over a feature.
    """
    (v, v_weights), (w, w_weights) = _even_rule(4.5, 120), _even_rule(5.0, 32)
    profile = stop_gradient(profile)

    def rises(depth: Scalar) -> Scalar:
        rest = jnp.exp(-depth)
        signal = profile.signal(jnp.sqrt(1 - rest) * v[None] + jnp.sqrt(rest) * w[:, None])
        mean, slope = np.stack([w_weights, w_weights * w]) @ signal
        explained = v_weights @ (slope**2 / (1 + w_weights @ signal**2 - mean**2))
        return (_MARGIN * (1 - explained) < rest) & (depth <= _DEEPEST)

    doubtful = jax.lax.while_loop(rises, lambda depth: depth + _STEP, jnp.zeros(()))
    return jnp.maximum(doubtful - _STEP, 0)


def falling_above(profile: Profile, depth: Scalar) -> Scalar:
    """A value of ψ_D above which f only falls past `depth`.

    No channel explains more of w than a linear one with the same signal-to-noise ratio, and
    that ratio falls as q grows.
    """
    q, rest = -jnp.expm1(-depth), jnp.exp(-depth)
    kernel = profile.fold.kernel
    unknown_signal = rest * kernel.linear + kernel.variances(q, rest)[1]  # E Var(σ(u) | V)
    ratio = stop_gradient(profile.gain) ** 2 * unknown_signal
    return 1.0001 * ratio / (1 + ratio) / q


def _even_rule(reach: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes = np.linspace(-reach, reach, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()
