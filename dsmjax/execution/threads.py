"""Keep every core or device busy."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from .placement import find_placement
from .tuning import is_on_cpu

T = TypeVar("T")


def on_threads(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map(work, items)` on every core or device: a compiled elementwise loop uses only one."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    # A new thread would inherit neither the caller's choice of devices nor a scoped float64.
    devices, first = find_placement().devices, jax.local_devices()[0]
    # Naming the first device would compile again what a single item has compiled.
    devices = [None if device == first else device for device in devices]

    @jax.enable_x64(True)
    def on_device(index: int) -> T:
        with jax.default_device(devices[index % len(devices)]):
            return work(items[index])

    # Two threads to each: one prepares an item while the other waits for its own.
    pool = ThreadPoolExecutor(2 * (_core_count() if is_on_cpu() else len(devices)))
    try:
        yield from pool.map(on_device, range(len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):  # Only the cores that a batch job was given.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
