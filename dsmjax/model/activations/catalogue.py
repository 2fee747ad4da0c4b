"""The activations and folds that have a name, most of them in closed form."""

import ast
import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Scalar

from dsmjax.model.checks import RANGES, checked, one_number
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.hermite import hermite_basis, hermite_sum
from dsmjax.numerics.tracing import immediately, is_traced
from dsmjax.results import OK, Status, unless

from .kernel import TERMS, abs_small_noise, sign_small_noise, tabulate
from .measurement import Measurement, measure_smooth
from .standardised import Standardised

_MOST_COEFFICIENTS = 21  # Higher degrees have their weight beyond the quadrature's reach.


@dataclasses.dataclass(frozen=True)
class _Entry:
    """Called as `f(*parameters, x)`. It pickles and compares by its name."""

    name: str

    def __call__(self, *arguments: Array) -> Array:
        return self.standardised(*arguments[:-1]).function(arguments[-1])

    def standardised(self, *parameters: Any, kinks: Any = None) -> Standardised:
        return _FAMILIES[self.name][0](*parameters) if parameters else _named(self.name)


def of_family(family: str, parameter: Any) -> Partial:
    return Partial(_Entry(family), checked(_FAMILIES[family][1], parameter))


def from_name(name: str) -> Partial:
    """The function for a name such as "relu" or "leaky_relu(0.2)"."""
    if name in NAMES:
        return Partial(_Entry(name))
    call = re.fullmatch(r"(\w+)\(([-+\w.,\s\[\]]+)\)", name)
    if not call or call[1] not in _FAMILIES:
        raise ValueError(
            f"unknown nonlinearity {name!r}; choose from {', '.join(NAMES)}, "
            "leaky_relu(SLOPE), quadratic_fold(POWER) or hermite([C0, C1, ...])"
        )
    try:
        parameter = ast.literal_eval(call[2])
    except (SyntaxError, ValueError):
        raise ValueError(f"cannot read the numbers in {name!r}") from None
    return of_family(call[1], parameter)


def is_catalogued(name: str) -> bool:
    """Whether `nonlinearity(name)` rebuilds the nonlinearity that has this name."""
    return name in NAMES or name.endswith(")")


def _hermite(coefficients: Any) -> Standardised:
    series = checked("coefficients", coefficients)
    if series.ndim != 1 or not 2 <= len(series) <= _MOST_COEFFICIENTS:
        raise ValueError(
            f"coefficients must list 2 to {_MOST_COEFFICIENTS} numbers, got shape {series.shape}"
        )
    if is_traced(series):
        valid = jnp.isfinite(series).all() & series[1:].any()
        return _series("<hermite>", stand_in(valid, series, 1.0), unless(valid, Status.BAD_INPUT))
    if not series[1:].any():
        raise ValueError(f"coefficients {series.tolist()} give a constant function")
    return _series(f"hermite({series.tolist()})", series)


def _quadratic_fold(power: Any) -> Standardised:
    name, share, status = _parameter("quadratic_fold", "power", power)
    xp = share.__array_namespace__()
    fold = _series(name, xp.stack([0 * share, (1 - share) ** 0.5, share**0.5]), status)
    # Set from the powers themselves, because their roots have no derivative at 0 and 1.
    pure = _series(name, np.eye(3)[2]).kernel
    kernel = pure.scaled(share)._replace(
        powers=xp.stack([1 - share, share, share, 0 * share]), status=status
    )
    return dataclasses.replace(fold, kernel=kernel)


def _leaky_relu(slope: Any) -> Standardised:
    return _piecewise_linear(*_parameter("leaky_relu", "slope", slope))


def _parameter(family: str, name: str, value: Any) -> tuple[str, Any, Any]:
    """A family member's name, its checked parameter and its status."""
    value = one_number(name, value)
    if not is_traced(value):
        return f"{family}({float(value)!r})", np.asarray(value), OK
    valid = RANGES[name].holds(value)
    return f"<{family}>", stand_in(valid, value, 0.5), unless(valid, Status.BAD_INPUT)


def _series(name: str, series: Any, status: Any = OK) -> Standardised:
    std = (series[1:] @ series[1:]) ** 0.5
    padded = np.eye(TERMS, len(series))[:, 1:] @ series[1:] / std
    measured = Measurement(series[0], std, padded, tabulate(padded), status=status)
    return Standardised.of(name, Partial(hermite_sum, series), measured)


@dataclasses.dataclass(frozen=True)
class _Plain:
    """A function without parameters, which pickles and compares by its name."""

    name: str

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return _PLAIN[self.name](x)


def _sign_series() -> np.ndarray:
    """E[sign(x)·He_k(x)]/√k! = 2φ(0)·He_{k−1}(0)/√k!."""
    at_zero = hermite_basis(np.zeros(()), TERMS - 1)
    return np.append(0, np.sqrt(2 / np.pi) * at_zero / np.sqrt(np.arange(1, TERMS)))


def _sign() -> Standardised:
    series = _sign_series()
    table = tabulate(series, sign_small_noise())
    measured = Measurement(np.float64(0), np.float64(1), series, table, np.zeros(1))
    return Standardised.of("sign", Partial(_Plain("sign")), measured)


def _two_slopes(slope: Scalar, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(x > 0, x, slope * x)


def _piecewise_linear(name: str, slope: Any, status: Any = OK) -> Standardised:
    """The function is odd·x + even·|x|, and |x| is the integral of sign x."""
    odd, even = (1 + slope) / 2, (1 - slope) / 2
    of_abs = np.append(0, _sign_series()[:-1] / np.sqrt(np.arange(1, TERMS)))
    std = (odd**2 + even**2 * (1 - 2 / np.pi)) ** 0.5
    series = (odd * np.eye(1, TERMS, 1)[0] + even * of_abs) / std
    table = (even / std) ** 2 * tabulate(of_abs, abs_small_noise())
    mean = even * np.sqrt(2 / np.pi)
    measured = Measurement(mean, std, series, table, np.zeros(1), status=status)
    return Standardised.of(name, Partial(_two_slopes, slope), measured)


def _smooth(name: str) -> Standardised:
    function = Partial(_Plain(name))
    with immediately():
        measured = measure_smooth(jax.jit(function))
    assert measured is not None
    return Standardised.of(name, function, measured)


_SLOPES = {"relu": 0.0, "leaky_relu": 0.01, "abs": -1.0}
_PLAIN: dict[str, Callable[[Array], Array]] = {
    "sign": jnp.sign,
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
    "sigmoid": jax.nn.sigmoid,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
}
# How each family is built, and the name of its parameter.
_FAMILIES: dict[str, tuple[Callable[[Any], Standardised], str]] = {
    "leaky_relu": (_leaky_relu, "slope"),
    "quadratic_fold": (_quadratic_fold, "power"),
    "hermite": (_hermite, "coefficients"),
}
NAMES = (*_SLOPES, *_PLAIN, "identity")


@functools.cache
def _named(name: str) -> Standardised:
    if name in _SLOPES:
        return _piecewise_linear(name, np.float64(_SLOPES[name]))
    if name in _PLAIN:
        return _sign() if name == "sign" else _smooth(name)
    return _series(name, np.array([0.0, 1.0]))
