"""How a matrix operation runs on a CPU. Derivatives and other devices use its JAX definition.

XLA has no symmetric or triangular product, and copies a matrix before it factorises or solves.
SciPy's BLAS works on one triangle, in place, at two to three times the speed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from dsmjax.numerics.derivatives import sparse_jvp

Operation = Callable[..., Any]
FEWEST_ROWS = 128  # Below this, calling back into Python costs more than it saves.


def with_blas(routine: Callable[..., None]) -> Callable[[Operation], Operation]:
    """Let `routine` stand in for the decorated function, if its first argument is large.

    `routine` gets NumPy views, and overwrites the first with the result.
    """

    def decorate(function: Operation) -> Operation:
        large = _on_cpu(_in_place(routine) or function, function)

        @functools.wraps(function)
        def by_size(*arrays: Array) -> Array:
            return (function if len(arrays[0]) < FEWEST_ROWS else large)(*arrays)

        return by_size

    return decorate


def unbatched(function: Operation) -> Operation:
    """Make `vmap` a loop on a CPU, for a function that calls LAPACK.

    A batched call waits for XLA's threads on one of them, so several at once can deadlock.
    """
    return functools.wraps(function)(_on_cpu(sequential_vmap(function), function))


def _on_cpu(replacement: Operation, function: Operation) -> Operation:
    @jax.custom_jvp
    def either(*arguments: Any) -> Any:
        return jax.lax.platform_dependent(*arguments, cpu=replacement, default=function)

    def with_tangent(primals: Any, tangents: Any) -> tuple[Any, Any]:
        return either(*primals), sparse_jvp(lambda at: function(*at), primals, tangents)

    either.defjvp(with_tangent, symbolic_zeros=True)
    return lambda *arguments: either(*arguments)


def _in_place(routine: Callable[..., None]) -> Operation | None:
    """`routine` as a JAX operation, or None if JAX has dropped the experimental way to do so."""
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError:
        return None

    def callback(_context: object, result: Array, _aliased: Array, *others: Array) -> None:
        routine(np.asarray(result), *map(np.asarray, others))

    def call(first: Array, *others: Array) -> Array:
        like = jax.ShapeDtypeStruct(first.shape, first.dtype)
        options = {"vmap_method": "sequential", "input_output_aliases": {0: 0}}
        return buffer_callback(callback, like, **options)(first, *others)

    return call
