"""Orthonormal Hermite polynomials. Both functions take NumPy and JAX arrays alike."""

from typing import Any

import numpy as np


def hermite_basis(x: np.ndarray, count: int) -> np.ndarray:
    """He_k(x)/√k! for k < `count`, along a new first axis."""
    rows = [np.ones_like(x), x]
    for k in range(1, count - 1):
        rows.append((x * rows[k] - k**0.5 * rows[k - 1]) / (k + 1) ** 0.5)
    return np.stack(rows[:count])


def hermite_sum(coefficients: Any, x: Any) -> Any:
    """Σ_k coefficients[k]·He_k(x)/√k!, by Clenshaw's recurrence."""
    near = far = 0.0
    for k in reversed(range(len(coefficients))):
        near, far = (
            coefficients[k] + x * near / (k + 1) ** 0.5 - far * ((k + 1) / (k + 2)) ** 0.5,
            near,
        )
    return near
