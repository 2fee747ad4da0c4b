"""From ratios to the integer sizes of a simulation, refusing those that cannot be run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsmjax.model.checks import common_shape, require_static, whole_number
from dsmjax.model.data.base import AbstractData, Population
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless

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
    held_out = held_out_count(data, test_samples)
    _require_rows(data, int(n.max()), held_out or 0, d)
    return Sizes(d, n, p, D, draw_counts(arrays["m"], n), held_out)


def _require_rows(data: AbstractData, n: int, held_out: int, d: int) -> None:
    without_copies = max(data.sample_count - held_out, 0)
    left = data.most_training(held_out)
    left = without_copies if is_traced(left) else left  # See checked_population.
    if n > left:
        copies = f", and {without_copies - left:,} may be copies of those" * int(
            left < without_copies
        )
        most = math.floor(100 * left / d) / 100
        remedy = f"psi_n can be at most {most:.2f}".rstrip("0").rstrip(".")
        if not most:
            remedy = "hold out fewer" + ", or remove the repeated rows" * bool(copies)
        raise ValueError(
            f"too few rows: psi_n = {n / d:g} needs {n:,} to train on, but of the "
            f"{data.sample_count:,} in the dataset {held_out:,} are held out for the test{copies}; "
            + remedy
        )


def checked_population(data: AbstractData, sizes: Sizes) -> Population:
    """Traced rows may turn out to be too few, once their copies are counted."""
    population, left = data.population(), data.most_training(sizes.test_samples or 0)
    if not is_traced(left):
        return population
    shortage = unless(sizes.n.max() <= left, Status.BAD_INPUT)
    return population._replace(status=first_failure(population.status, shortage))


def held_out_count(data: AbstractData, test_samples: int | None) -> int | None:
    """None if the test error is in closed form."""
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
