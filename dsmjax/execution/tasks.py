"""The one way to run a kernel over points."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from dsmjax.numerics.tracing import immediately, is_traced

from . import compiled, traced
from .jobs import Job, run_job
from .shards import is_placed
from .tuning import is_on_cpu

Results = dict[str, Array]


class PointKernel(NamedTuple):
    """A computation in which no point depends on another. It compiles once for equal kernels.

    Attributes:
        function: maps `(shared, points)`, where the arrays of `points` have one rank and
            broadcast, to named results that begin with the shape that they broadcast to.
        cost: how many numbers one point needs in its widest array.
        is_uneven: whether some points take far longer than others.
        outputs: the results wanted, if not all. The rest are never computed.
    """

    function: Callable[[Any, Any], Results]
    cost: int = 1
    is_uneven: bool = False
    outputs: tuple[str, ...] | None = None

    def __call__(self, shared: Any, points: Any) -> Results:
        results = self.function(shared, points)
        return {name: results[name] for name in self.outputs or results}


class Task(NamedTuple):
    """A kernel, what its points share, and a pytree of float arrays that broadcast."""

    kernel: PointKernel
    shared: Any
    points: Any

    def only(self, outputs: Sequence[str]) -> "Task":
        return self._replace(kernel=self.kernel._replace(outputs=tuple(outputs)))

    def run(self) -> Results:
        """Under a transformation or on the caller's devices, or else on every core."""
        leaves, structure = jax.tree.flatten(self.points)
        if is_traced((self.shared, leaves)) or is_placed((self.shared, leaves)) or not is_on_cpu():
            return traced.program(self.kernel)(self.shared, self.points)
        shape = np.broadcast_shapes(*(x.shape for x in leaves if x.shape))
        program = compiled.Program.of(self.kernel, structure, math.prod(shape))
        with immediately():  # Even inside a caller's `jit`, for which these are constants.
            if math.prod(shape) <= program.chunk_size:
                return program.at_once(self.shared, leaves, shape)
            return jax.device_put(run_job(self.job("")))

    def job(self, name: str) -> Job:
        """A concrete task in chunks, for threads, devices or a cluster."""
        leaves, structure = jax.tree.flatten(self.points)
        shape = np.broadcast_shapes(*(x.shape for x in leaves))
        program = compiled.Program.of(self.kernel, structure, math.prod(shape))
        return Job(name, shape, program.chunk_size, program.on_chunks(self.shared, leaves))
