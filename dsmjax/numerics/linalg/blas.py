"""Hand a large matrix operation to SciPy's BLAS on a CPU, and keep it differentiable.

XLA has no symmetric or triangular product, and copies a matrix before it factorises or solves.
BLAS works on one triangle, in place, at two to three times the speed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from dsmjax.numerics.elementary import sparse_jvp

Operation = Callable[..., Array]
FEWEST_ROWS = 128  # Below this, calling back into Python costs more than it saves.


def on_cpu(routine: Callable[..., None]) -> Callable[[Operation], Operation]:
    """Let `routine` stand in for the decorated function, whose result is like its first argument.

    `routine` gets NumPy views and overwrites the first. Derivatives, small matrices and other
    devices use the function itself.
    """

    def callback(_context: Any, result: Any, _aliased: Any, *others: Any) -> None:
        routine(np.asarray(result), *map(np.asarray, others))

    def in_place(first: Array, *others: Array) -> Array:
        like = jax.ShapeDtypeStruct(first.shape, first.dtype)
        call = buffer_callback(
            callback, like, vmap_method="sequential", input_output_aliases={0: 0}
        )
        return call(first, *others)

    def decorate(function: Operation) -> Operation:
        @jax.custom_jvp
        def large(*arrays: Array) -> Array:
            return jax.lax.platform_dependent(*arrays, cpu=in_place, default=function)

        def with_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
            return large(*primals), sparse_jvp(lambda at: function(*at), primals, tangents)

        large.defjvp(with_tangent, symbolic_zeros=True)

        @functools.wraps(function)
        def by_size(*arrays: Array) -> Array:
            return (function if len(arrays[0]) < FEWEST_ROWS else large)(*arrays)

        return by_size

    return decorate
