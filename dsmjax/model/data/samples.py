"""The one way in for a user's numbers: arrays, masked arrays and DataFrames."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.memory import require_memory
from dsmjax.numerics.tracing import is_traced

_LARGEST_EXACT = 2**53  # Beyond it, float64 skips integers.


def as_samples(x: Any, name: str = "x") -> np.ndarray | Array:
    """`real_numbers` as a matrix of two or more different rows. Images are flattened."""
    x = real_numbers(x, name)
    if x.ndim < 2 or len(x) < 2 or not x.size:
        raise ValueError(f"{name} must hold at least two samples, one per row; got shape {x.shape}")
    if not is_traced(x) and (x == x[:1]).all():
        raise ValueError(f"{name} is constant: all {len(x):,} rows are the same")
    return x.reshape(len(x), -1)


def real_numbers(x: Any, name: str = "x") -> np.ndarray | Array:
    """`x` in float64, with nothing missing or infinite unless it is traced.

    Integers that float64 might round, such as timestamps, stay integers.
    """
    if is_traced(x):
        x = jnp.asarray(x)
        return x if x.dtype in (np.int64, np.uint64) else x.astype(float)
    if is_data_frame(x):
        from .tables import SampleTable

        x = SampleTable(x).samples()
    try:
        x = np.ma.asarray(x, order="K")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be real numbers in rows of one length") from None
    if not (np.can_cast(x.dtype, float, "same_kind") or _holds_python_numbers(x)):
        raise ValueError(f"{name} must be real numbers, got values of type {x.dtype}")
    require_memory(2 * x.size + 8 * x.size * (x.dtype != float), f"{name} of shape {x.shape}")
    values = np.asarray(x)
    numbers = values.astype(float, copy=False)
    if (bad := ~np.isfinite(numbers) | np.ma.getmask(x)).any():
        index = [int(i) for i in np.unravel_index(bad.argmax(), x.shape)]
        raise ValueError(
            f"the value of {name} at index {index} is "
            f"{'masked' if x[*index] is np.ma.masked else x[*index]}; fill it or remove that row"
        )
    return values if would_round(values) else numbers


def is_data_frame(x: Any) -> bool:
    return "pandas" in sys.modules and isinstance(x, sys.modules["pandas"].DataFrame)


def would_round(x: np.ndarray) -> bool:
    """Whether `x` may hold integers too large for float64."""
    is_whole = x.dtype.kind in "iuO" and x.size > 0
    return is_whole and max(int(x.max()), -int(x.min())) > _LARGEST_EXACT


def _holds_python_numbers(x: np.ndarray) -> bool:
    return x.dtype == object and all(isinstance(value, int | float) for value in np.asarray(x).flat)
