"""The orthonormal Hermite polynomials H_k = He_k/√k!."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _next(x: Any, k: Any, previous: Any, current: Any) -> Any:
    """H_{k+1} = (x·H_k − √k·H_{k−1})/√(k + 1)."""
    return (x * current - k**0.5 * previous) * (k + 1) ** -0.5


def hermite_basis(x: np.ndarray, count: int) -> np.ndarray:
    """H_k(x) for k < `count`, along a new first axis."""
    rows = [np.ones_like(x), x]
    for k in range(1, count - 1):
        rows.append(_next(x, k, rows[k - 1], rows[k]))
    return np.stack(rows[:count])


def hermite_terms(
    x: Array, weight: Array, count: int, reduce: Callable[[Array], Array] = lambda term: term
) -> Array:
    """`reduce(weight·H_k(x))` for k < `count`, along a new first axis, in a compiled loop."""

    def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], _next(x, k, *pair)), reduce(pair[1])

    degrees = jnp.asarray(np.arange(count, dtype=weight.dtype))
    return jax.lax.scan(step, (jnp.zeros_like(weight), weight), degrees, unroll=count <= 4)[1]


def hermite_sum(coefficients: Any, x: Any) -> Any:
    """Σ_k coefficients[k]·H_k(x), by Clenshaw's recurrence, for NumPy and JAX arrays alike."""
    near = far = 0.0
    for k in reversed(range(len(coefficients))):
        near, far = (
            coefficients[k] + x * near / (k + 1) ** 0.5 - far * ((k + 1) / (k + 2)) ** 0.5,
            near,
        )
    return near
