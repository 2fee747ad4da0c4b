"""The ways to name or give an activation or a fold."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from dsmjax.model.checks import checked, require_float64
from dsmjax.numerics.tracing import immediately, is_traced

from .catalogue import from_name, of_family
from .functions import own_function
from .standardised import Standardised


class Nonlinearity(eqx.Module):
    """(f − mean)/std under N(0, 1), as an activation or a fold. Build one with `nonlinearity`.

    It holds f's parameters and nothing that is derived from them, so nothing can go stale. The
    attributes of `Standardised`, such as `mean`, `std` and `hermite`, can be read from it too.

    Attributes:
        function: f itself, with its parameters as `function.args`.
        listed_kinks: the points where f is not smooth, as far as the user gave them.
        is_raw: whether f is only centred, and keeps its variance.
    """

    function: Partial
    listed_kinks: Any = None
    is_raw: bool = eqx.field(static=True, default=False)

    def __call__(self, x: Array) -> Array:
        return standardise(self)(x)

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "mean", "std", "scale", "hermite", "kinks", "kernel", "status"):
            raise AttributeError(f"a Nonlinearity has no attribute {name!r}")
        return getattr(standardise(self), name)

    def __repr__(self) -> str:
        return self.function.func.name if is_traced(self) else repr(standardise(self))  # pyright: ignore[reportFunctionMemberAccess]


NonlinearityLike = str | Callable[[Array], Array] | Nonlinearity


def nonlinearity(
    f: NonlinearityLike, *, kinks: ArrayLike | Sequence[Any] = (), raw_scale: bool = False
) -> Nonlinearity:
    """Standardise a function, for use as an activation or a fold.

    Every argument that takes a nonlinearity calls this for you. Call it to set an option, or to
    fix a function's meaning now: later changes to the variables that it reads have no effect.

    Args:
        f: a name such as "relu" or "leaky_relu(0.2)", or an elementwise JAX function.
            Parameters that a function closes over or holds stay differentiable.
        kinks: points where f is not smooth. Those made by `abs`, `sign`, `maximum`, `minimum`,
            `clip` and comparisons are found for you.
        raw_scale: only centre f, and keep its variance. `lam` and `tau` then mean what they
            do in papers that use f as it is.
    """
    require_float64()
    if isinstance(f, str):
        return _named(f, raw_scale)
    listed = checked("kinks", kinks).reshape(-1)
    listed = listed if listed.size else None
    if isinstance(f, Nonlinearity):
        listed = f.listed_kinks if listed is None else listed
        return _usable(Nonlinearity(f.function, listed, raw_scale or f.is_raw))
    if not callable(f):
        raise ValueError(f"a nonlinearity is a name or a JAX function, got {f!r:.60}")
    if f is leaky_relu or f is quadratic_fold or f is hermite:
        raise ValueError(f"{f.__name__} is a family: call it with its parameter first")
    return _usable(Nonlinearity(own_function(f), listed, raw_scale))


@functools.lru_cache(256)
def _named(name: str, raw_scale: bool) -> Nonlinearity:
    return _usable(Nonlinearity(from_name(name), None, raw_scale))


def hermite(coefficients: ArrayLike | list[Any]) -> Nonlinearity:
    """Σ_k coefficients[k]·He_k(x)/√k!, from degree 0, standardised."""
    return _usable(Nonlinearity(of_family("hermite", coefficients)))


def quadratic_fold(power: ArrayLike) -> Nonlinearity:
    """√(1 − power)·x + √power·(x² − 1)/√2. The paper's folded manifold has power 0.05."""
    return _usable(Nonlinearity(of_family("quadratic_fold", power)))


def leaky_relu(slope: ArrayLike = 0.01) -> Nonlinearity:
    """x above 0 and slope·x below, standardised."""
    return _usable(Nonlinearity(of_family("leaky_relu", slope)))


def _usable(f: Nonlinearity) -> Nonlinearity:
    """`f`, unless it is concrete and cannot be standardised."""
    if not is_traced(f):
        standardise(f)
    return f


def standardise(f: NonlinearityLike) -> Standardised:
    """All the numbers that follow from `f` as it is now."""
    if isinstance(f, str):
        return _by_name(f)
    if isinstance(f, Standardised):
        return f
    f = f if isinstance(f, Nonlinearity) else nonlinearity(f)
    leaves, structure = jax.tree.flatten((f.function, f.listed_kinks))
    if is_traced(leaves):
        return _measured(f.function, f.listed_kinks, f.is_raw)
    values = tuple((x.dtype, x.shape, x.tobytes()) for x in map(np.asarray, leaves))
    return _by_value(structure, values, f.is_raw)


@functools.lru_cache(256)
def _by_name(name: str) -> Standardised:
    return standardise(nonlinearity(name))


@functools.lru_cache(256)
def _by_value(structure: Any, values: tuple[Any, ...], is_raw: bool) -> Standardised:
    leaves = (np.frombuffer(contents, dtype).reshape(shape) for dtype, shape, contents in values)
    with immediately():
        function, kinks = structure.unflatten(leaves)
        return _measured(function, kinks, is_raw)


def _measured(function: Any, kinks: Any, is_raw: bool) -> Standardised:
    require_float64()
    kinks = np.zeros(0) if kinks is None else checked("kinks", kinks)
    result = function.func.standardised(*function.args, kinks=kinks)
    return result.with_raw_scale() if is_raw else result
