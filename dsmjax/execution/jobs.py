"""Work through an array of points in chunks, on threads, devices or Dask, and resume it."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .blocks import even_size
from .progress import with_progress
from .threads import on_threads

if TYPE_CHECKING:
    from distributed import Client

    from .checkpoint import Checkpoint

Arrays = dict[str, np.ndarray]


class Chunk(NamedTuple):
    """A box of an array, whose points are those from `start` on when the array is flattened."""

    start: int
    box: tuple[slice, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def part_of(self, array: Any) -> np.ndarray:
        """Of an array that broadcasts to the whole. The part broadcasts to `shape`."""
        sides = zip(self.box[len(self.box) - array.ndim :], array.shape, strict=True)
        return array[tuple(side if length > 1 else slice(1) for side, length in sides)]


class Job(NamedTuple):
    """It pickles, so that a cluster can run its chunks."""

    name: str
    shape: tuple[int, ...]
    chunk_size: int  # At most.
    compute: Callable[[Chunk], Mapping[str, Any]]  # One row per point, then any padding.
    uses_all_cores: bool = False

    def chunks(self) -> Iterator[Chunk]:
        sides, left = [], self.chunk_size
        for length in reversed(self.shape):
            step = even_size(length, max(left, 1))
            sides.insert(0, [slice(i, min(i + step, length)) for i in range(0, length, step)])
            left //= length
        start = 0
        for box in itertools.product(*sides):
            yield (chunk := Chunk(start, box))
            start += chunk.size

    def run(self, chunk: Chunk) -> Arrays:
        return {name: np.asarray(x)[: chunk.size] for name, x in self.compute(chunk).items()}


def run_job(
    job: Job,
    checkpoint: "Checkpoint | None" = None,
    client: "Client | None" = None,
    progress: bool = False,
) -> Arrays:
    """The job's results, each with the job's shape. They are the same by every route."""
    size, results = math.prod(job.shape), {}

    def store(start: int, values: Arrays) -> None:
        for name, x in values.items():
            if name not in results:  # `setdefault` is safe among threads.
                results.setdefault(name, aligned((size, *x.shape[1:]), x.dtype))
            results[name][start : start + len(x)] = x

    def finish(chunk: Chunk, values: Arrays) -> Chunk:
        store(chunk.start, values)
        if checkpoint:
            checkpoint.write(job.name, chunk.start, values)
        return chunk

    pending = list(job.chunks())
    if checkpoint:  # It may come from other devices, whose chunks had another size.
        is_done = np.zeros(size, bool)
        for start, stop, values in checkpoint.read(job.name):
            store(start, values)
            is_done[start:stop] = True
        pending = [x for x in pending if not is_done[x.start : x.start + x.size].all()]

    done = size - sum(chunk.size for chunk in pending)
    with contextlib.closing(_finished(job, pending, finish, client)) as chunks:
        options = {"size": lambda chunk: chunk.size, "done": done, "show": progress}
        for _ in with_progress(chunks, size, job.name, "points", **options):
            pass
    return {name: x.reshape(job.shape + x.shape[1:]) for name, x in results.items()}


def _finished(
    job: Job, chunks: list[Chunk], finish: Callable[[Chunk, Arrays], Chunk], client: "Client | None"
) -> Any:
    if client is None:
        each = map if job.uses_all_cores else on_threads
        yield from each(lambda chunk: finish(chunk, job.run(chunk)), chunks)
        return
    from .cluster import on_cluster

    with contextlib.closing(on_cluster(client, job.run, chunks)) as done:
        yield from itertools.starmap(finish, done)


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """An empty array that JAX reads in place on a CPU, instead of copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.__array_interface__["data"][0] % 64)
