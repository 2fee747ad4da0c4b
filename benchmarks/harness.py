"""Timing, memory and reporting, shared by every benchmark."""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Timing(NamedTuple):
    result: Any
    first: float  # Seconds for the first call, compilation included.
    best: float  # Seconds for the fastest later call.

    @property
    def compile(self) -> float:
        return max(self.first - self.best, 0.0)


def timed(call: Callable[[], Any], seconds: float = 2.0, least: int = 3) -> Timing:
    """Call once, then repeat for `seconds` and `least` times. `call` must wait for its result."""

    def once() -> tuple[Any, float]:
        start = time.perf_counter()
        return call(), time.perf_counter() - start

    result, first = once()
    times: list[float] = []
    while len(times) < least or sum(times) < seconds:
        times.append(once()[1])
    return Timing(result, first, min(times))


def isolated(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Run `job` in a fresh process. Returns its result and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, job, arguments).result()


def _with_peak_memory(job: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, float]:
    result = job(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def describe_device(kind: str) -> str | None:
    """The device and software, or None if JAX's default device is not of this kind."""
    import jax

    device = jax.devices()[0]
    if device.platform != kind:
        return None
    return (
        f"{jax.device_count()} × {device.device_kind}, {os.cpu_count()} CPU cores, "
        f"JAX {jax.__version__}, Python {platform.python_version()}"
    )


def report(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows with the same keys as a Markdown table."""
    cells = [list(rows[0]), *([_format(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def _format(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
