"""Run a stage's chunks on this machine's cores or devices, or on a Dask cluster."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dsmjax.execution.cluster import on_cluster
from dsmjax.execution.threads import on_threads

from .checkpoint import Checkpoint
from .grid import Stage

Span = tuple[int, int]
_QUIET_SECONDS = 2.0  # A shorter run shows no progress bar.


def run_stage(
    stage: Stage, checkpoint: Checkpoint | None, client: Any, progress: bool
) -> dict[str, np.ndarray]:
    """The stage's variables, each with the shape of its grid."""
    results = {name: np.empty(stage.size, kind) for name, kind in stage.variables.items()}

    def store(span: Span, values: dict[str, np.ndarray]) -> None:
        for name, result in results.items():
            result[slice(*span)] = values[name]

    def finish(span: Span, values: dict[str, np.ndarray]) -> int:
        store(span, values)
        if checkpoint:
            checkpoint.write(stage, *span, values)
        return span[1] - span[0]

    pending = []
    for span in stage.spans():
        if saved := checkpoint and checkpoint.read(stage, *span):
            store(span, saved)
        else:
            pending.append(span)

    if client is None:
        counts = _run_here(stage, pending, finish)
    else:
        counts = _run_on_cluster(stage, pending, finish, client)
    with contextlib.closing(counts):
        _watch(counts, stage, stage.size - sum(stop - start for start, stop in pending), progress)
    return {name: result.reshape(stage.shape) for name, result in results.items()}


def _run_here(stage: Stage, spans: list[Span], finish: Callable[..., int]) -> Any:
    each = map if stage.uses_all_cores else on_threads
    yield from each(lambda span: finish(span, stage.run(*span)), spans)


def _run_on_cluster(
    stage: Stage, spans: list[Span], finish: Callable[..., int], client: Any
) -> Any:
    with contextlib.closing(on_cluster(client, lambda span: stage.run(*span), spans)) as done:
        yield from itertools.starmap(finish, done)


def _watch(counts: Iterable[int], stage: Stage, done: int, progress: bool) -> None:
    """Wait for the `counts` of finished points, with a progress bar once that takes a while."""
    started, counts = None, iter(counts)
    for count in counts:
        started = started or time.monotonic()  # The first chunk's time is mostly compilation.
        done += count
        if progress and done < stage.size and time.monotonic() - started > _QUIET_SECONDS:
            from tqdm import tqdm

            options = {"unit": " points", "unit_scale": True, "leave": False}
            with tqdm(desc=stage.name, total=stage.size, initial=done, **options) as bar:  # pyright: ignore[reportArgumentType, reportCallIssue]
                for later in counts:
                    bar.update(later)
