"""From ratios to the integer sizes of a simulation, refusing those that cannot be run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsmjax.model.checks import common_shape, require_static, whole_number
from dsmjax.model.data.base import AbstractData

Seeds = int | Sequence[int] | np.ndarray

_TEST_SAMPLES = 2000
_LARGEST = 10**9


class Sizes(NamedTuple):
    """The integer sizes at each point of a call. `D` is None unless the data are a manifold."""

    d: int
    n: np.ndarray
    p: np.ndarray
    D: np.ndarray | None
    m: np.ndarray  # 0 stands for infinitely many.
    test_samples: int | None  # None if the test error is in closed form.


def count_of(name: str, ratio: Any, d: int) -> np.ndarray:
    """round(ratio·d), for the ratio `psi_<name>`."""
    require_static(f"psi_{name}", ratio)
    counts = np.floor(ratio * d + 0.5)
    if counts.min() < 1:
        raise ValueError(
            f"psi_{name} = {ratio.min():g} gives {name} = 0 at d = {d}; raise psi_{name} or d"
        )
    if counts.max() > _LARGEST:
        raise ValueError(
            f"psi_{name} = {ratio.max():g} gives {name} = {counts.max():g} at d = {d}, "
            f"but a simulation allows at most {_LARGEST:.0e}"
        )
    return counts.astype(np.int64)


def find_sizes(
    data: AbstractData, d: Any, arrays: Mapping[str, Any], test_samples: int | None
) -> Sizes:
    """`arrays` are the checked numbers of the call."""
    d, shape = data.dimension(d), common_shape(arrays)
    if not math.prod(shape):
        raise ValueError(f"there is nothing to simulate: the numbers broadcast to shape {shape}")
    n, p, D = (
        np.broadcast_to(count_of(name, arrays[f"psi_{name}"], d), shape)
        if f"psi_{name}" in arrays
        else None
        for name in "npD"
    )
    assert n is not None and p is not None
    held_out = _held_out(data, test_samples)
    if n.max() + (held_out or 0) > data.sample_count:
        raise ValueError(
            f"too few rows: psi_n = {n.max() / d:g} needs {n.max():,} to train on, but of the "
            f"{data.sample_count:,} in the dataset {held_out:,} are held out for the test; "
            f"psi_n can be at most {math.floor(100 * _left(data, held_out) / d) / 100:g}"
        )
    return Sizes(d, n, p, D, draw_counts(arrays["m"], n), held_out)


def _left(data: AbstractData, held_out: int | None) -> float:
    return max(data.sample_count - (held_out or 0), 0)


def _held_out(data: AbstractData, test_samples: int | None) -> int | None:
    if test_samples is not None:
        return whole_number("test_samples", test_samples)
    return None if data.is_gaussian else math.ceil(min(_TEST_SAMPLES, data.sample_count / 5))


def draw_counts(m: Any, n: np.ndarray) -> np.ndarray:
    """`m` as integers of the shape of `n`, with 0 for infinitely many."""
    require_static("m", m)
    draws = np.broadcast_to(np.where(np.isinf(m), 0, m), n.shape)
    if (fractional := draws[draws % 1 != 0]).size:
        raise ValueError(f"m must be a whole number or inf in a simulation, got {fractional[0]:g}")
    if (most := (draws * n).max()) > _LARGEST:
        raise ValueError(f"m·n = {most:g} noisy samples are more than {_LARGEST:.0e}; use m=inf")
    return draws.astype(np.int64)


def seed_indices(seeds: Seeds) -> np.ndarray:
    """A count k stands for the seeds 0 … k − 1."""
    require_static("seeds", seeds)
    if np.ndim(seeds) == 0:
        count = whole_number("seeds", seeds)
        if count > 10**7:
            raise ValueError(f"seeds must be at most 10,000,000, got {seeds}")
        return np.arange(count)
    indices = np.asarray(seeds)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not indices.size or indices.min() < 0:
        raise ValueError(f"seeds must be a count or a list of indices from 0, got {seeds!r:.60}")
    if len(np.unique(indices)) < len(indices):
        raise ValueError(f"seeds must not repeat, got {seeds!r:.60}")
    return indices.astype(np.int64)
