"""The inverse Laplace transform, by the midpoint rule on Talbot's contour.

The contour is the one tuned by Trefethen, Weideman and Schmelzer (BIT 46, 2006). It suits a
transform that is real on the positive axis and has its singularities on the negative one.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

_COUNT = 24  # The error falls as 3.89^(−count), and rounding takes over from here.
_ANGLE = np.arange(1, _COUNT, 2) * np.pi / _COUNT
_BEND = 0.6407 * _ANGLE
_TANGENT = _COUNT * (0.5017 * (1 / np.tan(_BEND) - _BEND / np.sin(_BEND) ** 2) + 0.2645j)

# The nodes in the upper half-plane, from the positive axis outwards. The rest are their conjugates.
NODES = _COUNT * (0.5017 * _ANGLE / np.tan(_BEND) - 0.6122 + 0.2645j * _ANGLE)


def with_conjugates(upper: Array) -> Array:
    """Extend values at `NODES`, along axis 0, to the whole contour."""
    return jnp.concatenate([upper, upper.conj()])


def step_weights(stretch: Array) -> Array:
    """Weights w for which 2·Re Σ w_j·F(node_j/τ) inverts F(s)/s at time `stretch`·τ.

    `stretch` is a vector, and w is (node, stretch). The relative error is 3e-12 at a stretch of 1
    and under 1e-8 from 0.45 to 1.25, so one set of values of F serves all the times nearby.
    """
    measure = _TANGENT / (1j * _COUNT * NODES)
    weights = jnp.exp(NODES[:, None] * stretch[None]) * measure[:, None]
    return weights / (2 * weights.real.sum(0, keepdims=True))  # So that a constant F is exact.
