"""How much memory a simulation needs, and how many seeds to run at once."""

import numpy as np

from dsmjax.execution.memory import require_memory
from dsmjax.execution.placement import Placement
from dsmjax.simulation.moments.empirical import block_size, chunk_size
from dsmjax.simulation.ridge import tiers
from dsmjax.simulation.trial import TrialSpec

_CACHE = 2**23  # The bytes of a batch on a CPU.


def bytes_per_seed(spec: TrialSpec) -> float:
    """An upper estimate of the working memory."""
    d, p, terms = spec.d, spec.sizes[-1], spec.terms
    samples = max(spec.padded_samples, spec.test_samples or 0)
    chunk = min(samples, chunk_size(p, terms.capacity))
    entries = (4.5 + (samples > chunk)) * p**2  # Several chunks need a running sum.
    if spec.uses_eigenvectors:  # LAPACK's workspace, and tiers that may run side by side.
        entries += 2 * p**2 + 4 * sum(tier[-1] ** 2 for tier in tiers(spec.sizes))
    expansions = (terms.capacity + 2) * chunk * (p + 3 * block_size(p, chunk, terms.capacity))
    return entries * terms.dtype.itemsize + 8.0 * (expansions + (6 * p + 3 * chunk + 5 * d) * d)


def require_device_memory(size: float, what: str, placement: Placement) -> float | None:
    """Refuse a job of `size` bytes on each device. Returns an accelerator's free memory."""
    stats = placement.devices[0].memory_stats() or {}
    free = stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None
    # The devices of a CPU share one memory.
    require_memory(size * (len(placement.devices) if free is None else 1), what, free)
    return free


def batch_size(
    spec: TrialSpec, seeds: int, asked: int | None, placement: Placement, is_traced: bool
) -> int:
    """On a CPU, what fits the cache. An accelerator takes what fits its memory."""
    each, at_once = bytes_per_seed(spec), min(asked or 1, seeds)
    what = f"a simulation with p = {spec.sizes[-1]:,} and d = {spec.d:,}"
    what += f", {at_once} seeds at once," * (at_once > 1)
    free = require_device_memory(each * at_once, what, placement)
    # A traced call may be differentiated, and JAX's derivatives of LAPACK are not `unbatched`.
    if asked or (free is None and is_traced):
        return at_once
    return int(np.clip((_CACHE if free is None else free / 2) // each, 1, min(seeds, 64)))
