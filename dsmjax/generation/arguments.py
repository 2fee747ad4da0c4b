"""Checks shared by the functions that take samples."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from dsmjax.model.checks import check


def points(x: Any, d: int) -> Array:
    """An array of shape (..., d)."""
    x = jnp.asarray(x, float)
    if x.shape[-1:] != (d,):
        raise ValueError(f"points must have shape (..., {d}), got {x.shape}")
    return x


def rows(x: Any, d: int | None = None) -> Array:
    """Finite samples of shape (n, d)."""
    x = check(x=x)["x"]
    if x.ndim != 2 or not x.size or d not in (None, x.shape[1]):
        raise ValueError(f"samples must have shape (n, {d or 'd'}), one per row; got {x.shape}")
    return jnp.asarray(x)
