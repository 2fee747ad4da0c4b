"""How much memory a simulation needs, and how many seeds fit at once."""

import jax
import numpy as np

from dsmjax.execution.memory import require_memory
from dsmjax.simulation.moments.empirical import chunk_size
from dsmjax.simulation.trial import Layout


def bytes_per_seed(layout: Layout) -> float:
    """An upper estimate of the working memory."""
    d, p, terms = layout.d, layout.sizes[-1], layout.terms
    chunk = min(max(layout.room, layout.test_samples or 0), chunk_size(p, terms.capacity))
    matrices = (9 if layout.uses_eigenvectors else 6) * p**2 * terms.dtype.itemsize
    expansions = (terms.capacity + 2) * p * (2 * chunk + 1000)
    return matrices + 8.0 * (expansions + (10 * p + 4 * chunk + 6 * d) * d)


def require_device_memory(size: float, what: str) -> float | None:
    """Refuse a job too large for the device. Returns an accelerator's free memory."""
    stats = jax.local_devices()[0].memory_stats() or {}
    free = stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None
    # The devices of a CPU share one memory.
    require_memory(size * (jax.local_device_count() if free is None else 1), what, free)
    return free


def batch_size(layout: Layout, seeds: int, asked: int | None) -> int:
    """One seed fills a CPU, where batched LAPACK can deadlock. An accelerator takes what fits."""
    each, at_once = bytes_per_seed(layout), min(asked or 1, seeds)
    what = f"a simulation with p = {layout.sizes[-1]:,} and d = {layout.d:,}"
    free = require_device_memory(
        each * at_once, what + f", {at_once} seeds at once," * (at_once > 1)
    )
    if asked or free is None:
        return at_once
    return int(np.clip(free / 2 // each, 1, min(seeds, 64)))
