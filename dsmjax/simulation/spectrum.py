"""The eigenvalues of U at finite d."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData, Population
from dsmjax.numerics.flags import flag
from dsmjax.numerics.linalg.triangles import mirror
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.results import AbstractResult
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.request import make_request
from dsmjax.simulation.planning.sizes import Seeds

from .jobs import run_one_point
from .trial import Layout, Model, draw_trial, train_moments


class SimulatedSpectrum(AbstractResult):
    """The eigenvalues of the features' second moment on the training set.

    Attributes:
        eigenvalues: of shape (seeds, p), ascending.
        status: a `Status` per seed.
        n: the number of samples.
    """

    eigenvalues: Array
    status: Array
    n: np.ndarray


def simulate_spectrum(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None = None,
    key: Key,
    seeds: Seeds = 8,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    m: ArrayLike = math.inf,
    tolerance: float = TOLERANCE,
) -> SimulatedSpectrum:
    """The spectrum of the U that `simulate` fits with these arguments, each a single number."""
    stream, numbers = as_stream(key), {"t": t, "psi_n": psi_n, "psi_p": psi_p, "m": m, "lam": 0.0}
    request = make_request(data, activation, d=d, seeds=seeds, tolerance=tolerance, **numbers)
    eigenvalues, status = run_one_point(_eigenvalues, request, stream)
    flagged = _flagged(eigenvalues, status)
    return SimulatedSpectrum(eigenvalues=flagged, status=status, n=request.sizes.n)


def _eigenvalues(
    layout: Layout, data: Population, model: Model, seed: Stream
) -> tuple[Array, Array]:
    moments, status = train_moments(layout, model, draw_trial(layout, data, model, seed)[1])
    return jnp.linalg.eigvalsh(mirror(moments.U)), status.max(keepdims=True)[None]


@jax.jit
def _flagged(eigenvalues: Array, status: Array) -> Array:
    return flag(status[:, None] == 0, eigenvalues)
