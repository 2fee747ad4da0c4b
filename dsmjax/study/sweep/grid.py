"""An outer product of axes, walked in chunks without ever being built whole."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

AXES = ("t", "psi_D", "psi_n", "psi_p", "lam", "m", "d", "tau", "eps")


class Chunk(NamedTuple):
    """The points `start` to `stop` of the grid of `axes`, with the last axis varying fastest."""

    axes: Mapping[str, np.ndarray]
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def stride(self, name: str) -> int:
        """How many consecutive points share a value of this axis."""
        names = list(self.axes)
        return math.prod(len(self.axes[later]) for later in names[names.index(name) + 1 :])

    def runs(self, name: str, length: int) -> np.ndarray:
        """The axis's value in each run of equal values, over `length` points from `start`.

        Past the end of the grid it wraps around, which pads a chunk with valid points.
        """
        axis, stride = self.axes[name], self.stride(name)
        first, last = self.start // stride, (self.start + length - 1) // stride
        count, first = last - first + 1, first % len(axis)
        if first + count <= len(axis):
            return axis[first : first + count]
        period = np.concatenate([axis[first:], axis[: min(first, count)]])
        return np.tile(period, -(-count // len(period)))[:count]

    def fill(self, name: str, column: np.ndarray) -> np.ndarray:
        """Write into `column` the axis's value at each point from `start`."""
        runs, stride = self.runs(name, len(column)), self.stride(name)
        first = stride - self.start % stride
        count = max(len(column) - first, 0) // stride
        last = first + count * stride
        column[:first], column[last:] = runs[0], runs[-1]
        column[first:last].reshape(count, stride)[:] = runs[1 : 1 + count, None]
        return column


class Stage(NamedTuple):
    """One computation over a grid. It pickles, so that a cluster can run its chunks."""

    name: str
    axes: dict[str, np.ndarray]
    variables: Mapping[str, Any]  # The dtype of each.
    width: int  # The most points in a chunk.
    compute: Callable[[Chunk], Mapping[str, Any]]  # Flat arrays, which may have padding at the end.
    row: int | None = None  # If given, no chunk crosses a multiple of this.
    uses_all_cores: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * sum(np.dtype(kind).itemsize for kind in self.variables.values())

    def spans(self) -> Iterator[tuple[int, int]]:
        row = self.row or self.size
        for first in range(0, self.size, row):
            for start in range(first, first + row, self.width):
                yield start, min(start + self.width, first + row)

    def run(self, start: int, stop: int) -> dict[str, np.ndarray]:
        values = self.compute(Chunk(self.axes, start, stop))
        return {name: np.asarray(values[name])[: stop - start] for name in self.variables}
