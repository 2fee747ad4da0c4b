"""Checks shared by the functions that take samples."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dsmjax.model.checks import require_float64
from dsmjax.model.data.samples import is_data_frame, real_numbers


def points(x: Any, d: int) -> Float[Array, "... d"]:
    """An array of shape (..., d)."""
    if np.ma.isMaskedArray(x) or is_data_frame(x):
        x = finite(x)
    x = jnp.asarray(x, float)
    if x.shape[-1:] != (d,):
        raise ValueError(f"points must have shape (..., {d}), got {x.shape}")
    return x


def finite(x: Any) -> Float[Array, "..."]:
    """Samples of any shape, after the checks that a `Dataset` makes of its values."""
    require_float64()
    return jnp.asarray(real_numbers(x).astype(float, copy=False))


def rows(x: Any, d: int | None = None) -> Float[Array, "n d"]:
    """Finite samples of shape (n, d)."""
    x = finite(x)
    if x.ndim != 2 or not x.size or d not in (None, x.shape[1]):
        raise ValueError(f"samples must have shape (n, {d or 'd'}), one per row; got {x.shape}")
    return x
