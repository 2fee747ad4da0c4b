"""The variance that an activation's nonlinear part adds to the features, at every noise level.

With μ_k the activation's Hermite coefficients and γ = a² = 1 − h,

    v² = Σ_{k≥2} μ_k² γ^k  follows the data,    s² = Σ_{k≥2} μ_k² (1 − γ^k)  follows the noise.

v²/γ² and s²/√h are smooth in √h even for a kinked activation. Both are tabulated once, as
Chebyshev series on panels that halve towards √h = 0. So every activation costs the same per
point, shares one compiled solver, and keeps its relative accuracy as s² or v² vanishes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

from dsmjax.numerics.polynomials import look_up, piecewise_polynomial, to_monomials
from dsmjax.numerics.quadrature.panels import REACH, Function, merge_edges, normal_rule
from dsmjax.numerics.tracing import recomputed

TERMS = 256  # Hermite coefficients kept.
SMALLEST_H = 1e-10  # Below this, the table's rounding errors reach s².
NEGLIGIBLE_POWER = 1e-24  # A share of the activation's variance that only rounding gives.
_PANELS, _ORDER = 11, 18

_EDGES = np.append(0, 0.5 ** np.arange(_PANELS)[::-1])
_POINTS = np.polynomial.chebyshev.chebpts1(_ORDER)
_FIT = np.linalg.inv(np.polynomial.chebyshev.chebvander(_POINTS, _ORDER - 1)).T
_ROOT_H = (_EDGES[:-1, None] + np.diff(_EDGES)[:, None] * (_POINTS + 1) / 2).ravel()
_GAMMA = 1 - _ROOT_H**2
_ANGLE = 2 * np.arcsin(_ROOT_H / np.sqrt(2))  # arccos γ, without its cancellation near γ = 1
# In the last panel γ ≤ 3/4, where the Hermite series converges for any activation.
_SMALL = len(_ROOT_H) - _ORDER


class Kernel(NamedTuple):
    """All that the theory needs of an activation."""

    powers: Float[Array, "4"]  # μ₁², Σ_{k≥2} μ_k², μ₂², μ₃²
    table: Float[Array, "2 power panel"]  # The polynomials of v²/γ² and s²/√h
    status: Any

    @property
    def linear(self) -> Scalar:
        return self.powers[0]

    @property
    def nonlinear(self) -> Scalar:
        return self.powers[1]

    def variances(self, a2: Array, h: Array) -> tuple[Array, Array]:
        """v² and s²."""
        root_h = jnp.sqrt(h)
        panel = jnp.asarray(sum((root_h > edge).astype(np.int32) for edge in _EDGES[1:-1]))
        left, width = (look_up(x, panel) for x in (_EDGES, np.diff(_EDGES)))
        x = 2 * (root_h - left) / width - 1
        signal, noise = (jnp.abs(piecewise_polynomial(part, panel, x)) for part in self.table)
        return signal * a2**2, noise * root_h

    def scaled(self, variance: Any) -> "Kernel":
        return Kernel(self.powers * variance, self.table * variance, self.status)


def make_kernel(hermite: Any, table: Any, status: Any) -> Kernel:
    # v² at h = 0. Unlike 1 − μ₁², it keeps its relative accuracy for a nearly linear function.
    nonlinear = table[0, 0] @ (-1.0) ** np.arange(_ORDER)
    powers = [hermite[1] ** 2, nonlinear, hermite[2] ** 2, hermite[3] ** 2]
    by_power = to_monomials(table).mT.copy()  # Contiguous, which is quicker to pass to JAX.
    return Kernel(table.__array_namespace__().stack(powers), by_power, status)


def tabulate(coefficients: Any, small_noise: Any = None) -> Any:
    """The table for Hermite `coefficients`, from NumPy or JAX arrays.

    Where that series is too slow, `small_noise` gives the whole nonlinear power v² + s² and
    the values of s² at the table's small noise levels.
    """
    xp = (coefficients if small_noise is None else small_noise[1]).__array_namespace__()
    powers = coefficients[2:] ** 2
    degree = np.arange(2, len(coefficients))
    exponent = np.log1p(-(_ROOT_H**2))[:, None]
    v2 = np.exp(exponent * degree) @ powers
    s2 = -np.expm1(exponent * degree) @ powers
    if small_noise is not None:
        total, s2_small = small_noise
        s2 = xp.concatenate([s2_small, total - v2[_SMALL:]])
        v2 = xp.concatenate([total - s2_small, v2[_SMALL:]])
    return xp.stack([v2 / _GAMMA**2, s2 / _ROOT_H]).reshape(2, _PANELS, _ORDER) @ _FIT


def is_resolved(table: Any) -> Any:
    """Whether the Chebyshev series have converged, which noisy quadrature would prevent."""
    return (abs(table[..., -2:]).max(-1) <= 1e-10 * abs(table[..., 0]) + 1e-20).all()


def abs_small_noise() -> tuple[float, np.ndarray]:
    """`small_noise` of |x|, from E|u||v| = (2/π)(sin θ + (π/2 − θ) cos θ)."""
    angle = _ANGLE[:_SMALL]
    # sin θ − θ cos θ cancels at small θ; it is θ²·j₁(θ), whose series does not.
    k = np.arange(1, 14)
    terms = (-1.0) ** (k + 1) * 2 * k / np.cumprod(2.0 * k * (2 * k + 1))
    return 1 - 2 / np.pi, _ROOT_H[:_SMALL] ** 2 - 2 / np.pi * angle[:, None] ** (2 * k + 1) @ terms


def sign_small_noise() -> tuple[float, np.ndarray]:
    """`small_noise` of sign x, from E[sign u · sign v] = 1 − 2θ/π."""
    return 1 - 2 / np.pi, 2 / np.pi * (_ANGLE - _ROOT_H**2)[:_SMALL]


def small_noise_by_quadrature(
    remainder: Function, edges: Float[Array, " edge"], kinks: Float[Array, " kink"]
) -> Float[Array, " level"]:
    """s² = ½ E[(r(u) − r(v))²] at the small noise levels, for the nonlinear `remainder` r.

    u, v = x·cos(θ/2) ± y·sin(θ/2). The rule in x is split wherever u or v meets a panel edge,
    and the rule in y wherever u and v meet two kinks at once.
    """
    first, second = np.triu_indices(len(kinks), 1)
    gaps = jnp.abs(kinks[first] - kinks[second])
    graded = np.array([0, 1 / 64, 1 / 16, 1 / 4, 0.6, 1.2, 2.2, 3.7, 5.7, 8.5, REACH])
    breaks = jnp.concatenate([edges[1:-1], kinks])
    ends = np.array([-REACH, REACH])

    @recomputed
    def at(angle: Scalar) -> Scalar:
        cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)

        def over_x(shift: Scalar) -> Scalar:
            x, w = normal_rule(
                merge_edges(ends, (breaks + shift) / cos, (breaks - shift) / cos), 12
            )
            return w @ (remainder(cos * x + shift) - remainder(cos * x - shift)) ** 2

        y, w = normal_rule(merge_edges(graded, gaps / (2 * sin)), 12)
        return w @ jax.vmap(over_x)(sin * y)  # y > 0 only, which supplies the ½

    return jax.lax.map(at, _ANGLE[:_SMALL])
