"""The fast path of a sweep: learning curves, in chunks of one fixed size for every grid."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from dsmjax.execution.chunks import aligned
from dsmjax.execution.elementwise import as_one_kernel, block_size, fill_blocks
from dsmjax.numerics.flags import flag
from dsmjax.theory.core.points import Model, Points, noise_levels, point_cost, roots_at
from dsmjax.theory.learning_curve import gaussian_errors

from .grid import Chunk, Stage

_CHUNK = 64_000  # Points enough to hide a call's overhead, on a CPU.
_MOST_BLOCKS = 253


def curve_stage(model: Model, axes: dict[str, np.ndarray], outputs: Sequence[str]) -> Stage:
    """The `outputs` of `gaussian_errors` over `axes`, of which t must be the first."""
    block = block_size(point_cost(model))
    width = block * min(-(-_CHUNK // block), _MOST_BLOCKS)
    variables = dict.fromkeys(outputs, np.float64) | {"status": np.int8}
    compute = functools.partial(_compute, model, tuple(outputs), block, width)
    # One block is kept back for the times that a chunk's padding and its first run may add.
    most = (_time_room(block, width) - block - 1) * Chunk(axes, 0, 0).stride("t")
    return Stage("curve", axes, variables, min(width, most), compute)


def _time_room(block: int, width: int) -> int:
    """How many times a chunk can hold. On most grids it has one or two."""
    return block * (3 + width // block // 8)


def _compute(model: Model, outputs: tuple[str, ...], block: int, width: int, chunk: Chunk) -> Any:
    names = tuple(chunk.axes)
    length = -(-chunk.size // block) * block
    columns = aligned((len(names), width))
    # Each time is sent once, so that its noise levels are computed once.
    times = chunk.runs("t", length)
    columns[0, : len(times)] = times
    for column, name in zip(columns[1:], names[1:], strict=True):
        chunk.fill(name, column[:length])
    stride = chunk.stride("t")
    layout = np.array([length, len(times), chunk.start % stride, stride])
    return _errors(model, columns, layout, names, outputs, block)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _errors(
    model: Model,
    columns: Array,
    layout: Array,
    names: tuple[str, ...],
    outputs: tuple[str, ...],
    block: int,
) -> dict[str, Array]:
    length, time_count, skipped, stride = layout
    width = columns.shape[1]

    def levels_from(first: Array) -> Any:
        return noise_levels(model.kernel, jax.lax.dynamic_slice(columns, (0, first), (1, block))[0])

    by_time = fill_blocks(levels_from, time_count, block, min(_time_room(block, width), width))

    def errors_from(first: Array) -> dict[str, Array]:
        numbers = jax.lax.dynamic_slice_in_dim(columns[1:], first, block, axis=1)
        # In floats, where division is vectorised.
        time = ((skipped + first + np.arange(0.5, block)) / stride).astype(np.int32)
        levels, status = jax.tree.map(lambda x: x.at[time].get(mode="clip"), by_time)
        points = Points(levels, dict(zip(names[1:], numbers, strict=True)), status)
        root, problem, status = roots_at(model, points)
        errors = gaussian_errors(root, problem)
        return {name: flag(status == 0, errors[name]) for name in outputs} | {"status": status}

    return fill_blocks(as_one_kernel(errors_from, point_cost(model)), length, block, width)
