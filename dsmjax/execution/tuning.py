"""The sizes and compiler settings that suit each device. None of them changes a result."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
from jax.experimental import xla_metadata

if TYPE_CHECKING:
    from .tasks import PointKernel


def is_on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _cached_block_size(kernel: "PointKernel") -> int:
    """Few enough points to stay in a core's cache, and to wait little for a slow neighbour."""
    # Not a power of two: such arrays would compete for the same cache lines.
    return max(1, min(248, 2**15 // kernel.cost))


def _accelerator_block_size(kernel: "PointKernel") -> int:
    """Enough work to hide the launch of each operation."""
    return max(1, min(2**20, 2**24 // kernel.cost))


def traced_block_size(kernel: "PointKernel") -> int:
    """XLA shares an operation among a CPU's cores only if it is large."""
    if not is_on_cpu():
        return _accelerator_block_size(kernel)
    return _cached_block_size(kernel) if kernel.is_uneven else max(1, 2**16 // kernel.cost)


def chunk_layout(kernel: "PointKernel", size: int) -> tuple[int, int]:
    """The points in a block and in a chunk, for a concrete job of `size` points."""
    if is_on_cpu():  # A chunk has enough work to hide the overhead of a call.
        block = _cached_block_size(kernel)
        return block, block * (128 if kernel.cost == 1 else 2)
    # In powers of 8, so that few sizes compile and a small job stays small.
    block = min(_accelerator_block_size(kernel), 8 ** -(-(size - 1).bit_length() // 3))
    return block, block


def as_one_call(function: Callable[..., Any], cost: int) -> Any:
    """On a CPU, compile small elementwise loops into one function, which XLA then calls once.

    Dispatching each of them costs a fifth of a block's time. The result is not differentiable.
    """
    call = getattr(xla_metadata, "xla_metadata_call", None)  # JAX 0.10 lacks it.
    if call is None or cost > 1 or not is_on_cpu():
        return function
    return call(functools.partial(function), xla_cpu_small_call="true", inlineable="false")


def jit_for_this_device(static_argnums: int | tuple[int, ...]) -> Callable[[Any], Any]:
    """`jit` with the widest vectors that the CPU has. It cannot be called under another `jit`."""
    options = {"xla_cpu_prefer_vector_width": 512}
    return functools.partial(jax.jit, static_argnums=static_argnums, compiler_options=options)
