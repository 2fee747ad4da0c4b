"""The eigenvalues of U at finite d."""

import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.sources import AbstractSource
from dsmjax.numerics.flags import flag
from dsmjax.numerics.linalg.triangles import eigenvectors
from dsmjax.numerics.streams import Key
from dsmjax.results import AbstractResult
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.request import make_request
from dsmjax.simulation.planning.sizes import Seeds

from .jobs import run_one_point
from .trial import Trial


class SimulatedSpectrum(AbstractResult):
    """The eigenvalues of the features' second moment on the training set.

    Attributes:
        eigenvalues: of shape (seeds, p), ascending.
        status: a `Status` per seed.
        n: the number of samples.
    """

    eigenvalues: Float[Array, "seeds p"]
    status: Int[Array, " seeds"]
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
    # Any finite τ has the planner allow for an eigendecomposition.
    numbers = {"t": t, "psi_n": psi_n, "psi_p": psi_p, "m": m, "lam": 0.0, "tau": 0.0}
    request = make_request(
        data, activation, d=d, key=key, seeds=seeds, tolerance=tolerance, **numbers
    )
    eigenvalues, status = run_one_point(_eigenvalues, request)
    flagged = _flagged(eigenvalues, status)
    return SimulatedSpectrum(eigenvalues=flagged, status=status, n=request.sizes.n)


def _eigenvalues(trial: Trial, _: AbstractSource) -> tuple[Float[Array, " p"], Array]:
    moments, status = trial.train_moments()
    return eigenvectors(moments.U)[0], status.max(keepdims=True)[None]


@jax.jit
def _flagged(eigenvalues: Array, status: Array) -> Array:
    return flag(status[:, None] == 0, eigenvalues)
