"""Check the arguments of a simulation, and plan it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Int

from dsmjax.execution.placement import Placement, find_placement
from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import check, whole_number
from dsmjax.model.data.base import AbstractData, Population, check_data
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.simulation.moments.series import TOLERANCE, check_tolerance

from .plan import RunOptions, TrialSet, make_jobs
from .sizes import Seeds, Sizes, checked_population, find_sizes, seed_indices


class TrialInputs(NamedTuple):
    """What every trial of a call shares."""

    population: Population
    activation: Standardised
    stream: Stream


class Request(NamedTuple):
    inputs: TrialInputs
    sizes: Sizes
    seeds: Int[np.ndarray, " seeds"]
    jobs: list[TrialSet]
    positions: Int[np.ndarray, "*points"]  # In the jobs' results, laid end to end.
    placement: Placement
    is_traced: bool


def make_request(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None,
    key: Key,
    seeds: Seeds,
    test_samples: int | None = None,
    tolerance: float = TOLERANCE,
    dtype: DTypeLike = "float64",
    may_round: bool = False,
    batch_size: int | None = None,
    tau: ArrayLike | None = None,
    **numbers: ArrayLike,
) -> Request:
    placement, stream = find_placement(data, activation, key, tau, numbers), as_stream(key)
    data, standardised = check_data(data), standardise(activation)
    arrays = check(**numbers, tau=np.inf if tau is None else tau, **data.ratios)
    sizes, indices = find_sizes(data, d, arrays, test_samples), seed_indices(seeds)
    inputs = TrialInputs(checked_population(data, sizes), standardised, stream)
    traced, tolerance = is_traced((inputs, arrays)), check_tolerance(tolerance)
    placement = placement.first(1 if traced else len(indices))
    options = RunOptions(
        tolerance=tolerance,
        placement=placement,
        is_traced=traced,
        dtype=_check_dtype(dtype),
        # A traced call could not start again in float64.
        may_round=may_round and not traced and tolerance >= 1e-5,
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size),
    )
    jobs, positions = make_jobs(standardised, sizes, arrays, len(indices), options)
    return Request(inputs, sizes, indices, jobs, positions, placement, traced)


def _check_dtype(dtype: DTypeLike) -> np.dtype:
    for allowed in (np.float64, np.float32):
        if dtype in (allowed, allowed.__name__, getattr(jnp, allowed.__name__)):
            return np.dtype(allowed)
    raise ValueError(f"dtype must be float64 (the default) or float32, got {dtype!r:.60}")
