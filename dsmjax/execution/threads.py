"""Keep every core or device busy."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def on_threads(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map(work, items)` on every core or device: a compiled elementwise loop uses only one."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    devices = jax.local_devices()

    @jax.enable_x64(True)  # A new thread would not inherit a scoped setting.
    def on_device(index: int) -> T:
        # Naming the first device would compile again what a single item has compiled.
        turn = index % len(devices)
        with jax.default_device(devices[turn] if turn else None):
            return work(items[index])

    # Two threads to each: one prepares an item while the other waits for its own.
    pool = ThreadPoolExecutor(2 * (_core_count() if devices[0].platform == "cpu" else len(devices)))
    try:
        yield from pool.map(on_device, range(len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):  # Only the cores that a batch job was given.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
