"""Every combination of a few lists of parameters, as labelled arrays."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jax.typing import ArrayLike

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.tracing import immediately

from .plan import make_plan

if TYPE_CHECKING:
    import xarray as xr

Axis = ArrayLike | Sequence[float]


def sweep(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t: Axis,
    psi_n: Axis | None = None,
    psi_p: Axis,
    lam: Axis,
    psi_D: Axis | None = None,
    m: Axis = math.inf,
    d: Axis = math.inf,
    tau: Axis | None = None,
    eps: Axis | None = None,
    outputs: Sequence[str] | None = None,
    seeds: int | None = None,
    sim_d: int | None = None,
    key: Any = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Evaluate the theory, and optionally the simulator, on an outer product of axes.

    Each list becomes a dimension, and each single number a scalar coordinate. A point that
    fails is NaN, with `ok` false and a `status`; a warning and `attrs["failed"]` count them.

    Args:
        data, activation, t, psi_n, psi_p, lam, m, d: as for `learning_curve`.
        psi_D: replaces a `HiddenManifold`'s own, which may also be a list.
        tau: training times, for the errors of `training_curve`.
        eps: instead of `psi_n`, bounds on the error, for the results of `sample_complexity`.
        outputs: the variables wanted. Ask for "test" and "train" alone to skip the exact score,
            or for "bias" and "variance".
        seeds: also simulate, this many times. Adds `sim_test`, `sim_train` and `sim_score` per
            seed, each with a `_mean` and a `_stderr`.
        sim_d: the simulation's dimension, by default `d` or a `Dataset`'s own.
        key: the simulation's JAX key, or an integer.
        checkpoint: a folder in which to keep finished chunks. A rerun resumes from it.
        client: a `dask.distributed.Client` on which to run the chunks.
        progress: show a progress bar on long runs.
    """
    numbers = dict(t=t, psi_D=psi_D, psi_n=psi_n, psi_p=psi_p, lam=lam, m=m, d=d, tau=tau, eps=eps)
    with immediately():
        plan = make_plan(data, activation, numbers, outputs, seeds, sim_d, key)
        table = plan.run(checkpoint, client, progress)
    if table.attrs["failed"]:
        warnings.warn(table.attrs["failures"], RuntimeWarning, stacklevel=2)
    return table.to_xarray()
