"""Every argument's allowed range, and the two ways to enforce it.

`check` runs first and raises on a bad concrete value. `sanitise` runs inside `jit`, where a
bad value can only be marked.
"""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.memory import require_memory
from dsmjax.execution.shards import is_placed
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.tracing import is_traced


class Range(NamedTuple):
    low: float
    high: float
    brackets: str = "()"

    def holds(self, x: Any) -> Any:
        above = x >= self.low if self.brackets[0] == "[" else x > self.low
        return above & (x <= self.high if self.brackets[1] == "]" else x < self.high)

    def __str__(self) -> str:
        return f"{self.brackets[0]}{self.low:g}, {self.high:g}{self.brackets[1]}"


_POSITIVE = Range(0, math.inf)
_FINITE = Range(-math.inf, math.inf)
RANGES = {
    "t": _POSITIVE,
    "times": _POSITIVE,
    "t_min": _POSITIVE,
    "t_max": _POSITIVE,
    "psi_D": Range(0, 1, "(]"),
    "psi_n": Range(0, math.inf, "(]"),
    "psi_p": _POSITIVE,
    "lam": Range(0, math.inf, "[)"),
    "lam_min": Range(0, math.inf, "[)"),
    "lam_max": Range(0, math.inf, "(]"),
    "m": Range(1, math.inf, "[]"),
    "d": Range(1, math.inf, "[]"),
    "eps": _POSITIVE,
    "tau": Range(0, math.inf, "[]"),
    "power": Range(0, 1, "[]"),
    "slope": _FINITE,
    "coefficients": _FINITE,
    "kinks": _FINITE,
    "eigenvalues": Range(0, math.inf, "[)"),
    "weights": Range(0, math.inf, "[)"),
    "exponent": _FINITE,
    "x": _FINITE,
    "covariance": _FINITE,
}
_BYTES_PER_POINT = 120  # Of the inputs, once they are broadcast, and the results.


def allowed_range(name: str) -> Range:
    """The ratios of a user's own kind of data are not listed, and need only be finite."""
    return RANGES.get(name, _FINITE)


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise RuntimeError(
            "dsmjax needs float64, which has been switched off; "
            "call jax.config.update('jax_enable_x64', True) outside any jit"
        )


def checked(name: str, value: Any) -> Any:
    """`value` as a float64 array. If it is concrete, it must lie in `RANGES[name]`."""
    allowed = allowed_range(name)
    if isinstance(value, float) and allowed.holds(value):
        return np.float64(value)
    if is_traced(value):
        return jax.lax.convert_element_type(jnp.asarray(value), np.float64)
    if np.ma.is_masked(value):
        index = ", ".join(map(str, np.argwhere(np.atleast_1d(np.ma.getmask(value)))[0]))
        raise ValueError(f"{name} has a masked value at index {index}; fill it or remove it")
    try:  # Copied, as a result may read it later. Samples are large, and are read at once.
        numbers = np.asarray(value).astype(np.float64, casting="same_kind", copy=name != "x")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be real numbers in {allowed}, got {value!r:.60}") from None
    if not (good := allowed.holds(numbers)).all():
        index = np.unravel_index(np.argmin(good), numbers.shape)
        where = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must be in {allowed}, got {numbers[index].item()!r}{where}")
    return (
        jnp.asarray(value, float)
        if isinstance(value, Array) and name != "x" and is_placed(value)
        else numbers[()]
    )


def check(**arguments: Any) -> dict[str, Any]:
    """`checked` for every argument. Their shapes must broadcast."""
    require_float64()
    arrays = {name: checked(name, value) for name, value in arguments.items()}
    size = math.prod(common_shape(arrays))
    require_memory(_BYTES_PER_POINT * size, f"a call on {size:,} points")
    return arrays


def one_number(name: str, value: Any) -> Any:
    if (number := check(**{name: value})[name]).ndim:
        raise ValueError(f"{name} must be one number, got shape {number.shape}")
    return number


def common_shape(arrays: Mapping[str, Any]) -> tuple[int, ...]:
    shapes = {name: array.shape for name, array in arrays.items() if array.shape}
    try:
        return np.broadcast_shapes(*shapes.values()) if shapes else ()
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"shapes do not broadcast: {listed}; for an outer product, use sweep"
        ) from None


def sanitise(arrays: Mapping[str, Any]) -> tuple[dict[str, Array], Array]:
    """Replace bad values by harmless ones, and say at which points all values were good.

    The arrays come back with one common rank but their own sizes, so that work which depends
    on only a few of them stays small.
    """
    rank = max(map(jnp.ndim, arrays.values()))
    arrays = {name: with_rank(array, rank) for name, array in arrays.items()}
    good = {name: allowed_range(name).holds(array) for name, array in arrays.items()}
    safe = {name: stand_in(good[name], array, 1.0) for name, array in arrays.items()}
    return safe, functools.reduce(operator.and_, good.values())


def with_rank(array: Any, rank: int) -> Array:
    """Add leading axes, as NumPy would: JAX can be set to refuse to do so implicitly."""
    return jnp.reshape(array, (1,) * (rank - jnp.ndim(array)) + jnp.shape(array))


def require_static(name: str, value: Any) -> None:
    if is_traced(value):
        raise ValueError(f"{name} sets an array's size, so it must be static, not traced")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Check an argument that sets an array's size."""
    require_static(name, value)
    number = np.asarray(value)
    if number.ndim or number.dtype.kind not in "iuf" or not float(number).is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r:.60}")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(number)
