"""Check the arguments of a simulation, and plan it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from dsmjax.model.activations.nonlinearity import NonlinearityLike, standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import check, whole_number
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.simulation.moments.series import TOLERANCE, Cut, check_tolerance, choose_cut

from .plan import Levels, Options, Plan, levels, make_plan
from .sizes import Seeds, Sizes, find_sizes, seed_indices


class Request(NamedTuple):
    data: AbstractData
    activation: Standardised
    sizes: Sizes
    numbers: dict[str, Levels]  # t, lam and tau
    seeds: np.ndarray
    cut: Cut
    plan: Plan


def make_request(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None,
    seeds: Seeds,
    test_samples: int | None = None,
    tolerance: float = TOLERANCE,
    dtype: Any = "float64",
    batch_size: int | None = None,
    tau: Any = None,
    **numbers: Any,
) -> Request:
    data, activation = check_data(data), standardise(activation)
    arrays = check(**numbers, tau=np.inf if tau is None else tau, **data.ratios)
    sizes, indices = find_sizes(data, d, arrays, test_samples), seed_indices(seeds)
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
    options = Options(check_tolerance(tolerance), *_check_dtype(dtype), batch_size)
    by_name = {name: levels(arrays[name], sizes.n.shape) for name in ("t", "lam", "tau")}
    cut = choose_cut(activation, by_name["t"].values, sizes.d, options.tolerance)
    plan = make_plan(activation, sizes, by_name, cut, len(indices), options)
    return Request(data, activation, sizes, by_name, indices, cut, plan)


def _check_dtype(dtype: Any) -> tuple[np.dtype, bool]:
    """The type of U, and whether its small terms may be in float32."""
    if isinstance(dtype, str) and dtype == "mixed":
        return np.dtype(np.float64), True
    for allowed in (np.float64, np.float32):
        if dtype in (allowed, allowed.__name__, getattr(jnp, allowed.__name__)):
            return np.dtype(allowed), False
    raise ValueError(f"dtype must be float64, float32 or mixed, got {dtype!r:.60}")
