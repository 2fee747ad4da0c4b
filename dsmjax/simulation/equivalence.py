"""A numerical check of Gaussian equivalence: the features see only the data's covariance."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import whole_number
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.model.data.sources import AbstractSource
from dsmjax.numerics.flags import flag
from dsmjax.numerics.streams import Key
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import AbstractResult, first_failure
from dsmjax.simulation.planning.request import make_request
from dsmjax.simulation.planning.sizes import Seeds

from .jobs import run_one_point
from .trial import Trial


class Equivalence(AbstractResult):
    """Mean squares of the off-diagonal entries of the features' second moment, per seed.

    Attributes:
        squared_gap: of the true moment minus that of Gaussian data. The noise of sampling is
            removed on average, so a gap too small to see can come out negative.
        squared_size: of the moment of Gaussian data, for comparison.
        status: a `Status` per seed.
    """

    squared_gap: Array
    squared_size: Array
    status: Array


def gaussian_equivalence(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None = None,
    key: Key,
    seeds: Seeds = 8,
    t: ArrayLike,
    features: int = 128,
    samples: int = 8192,
) -> Equivalence:
    """Compare E[f fᵀ] on the data with its value on Gaussian data of the covariance C.

    On a manifold C = ν₁²·MMᵀ/D + (1 − ν₁²)·I, as in the theory.

    Args:
        features: how many rows of W to compare.
        samples: the size of each of two independent sets that estimate the true moment.
    """
    d = check_data(data).dimension(d)
    p, n = whole_number("features", features, 2), whole_number("samples", samples)
    if not is_traced(left := data.most_training(n)) and n > left:
        most = (data.most_training(1) + 1) // 2
        raise ValueError(
            f"samples must be at most {most}, for two sets with no row in common; got {n}"
        )
    numbers = {"t": t, "psi_n": n / d, "psi_p": p / d, "m": np.inf, "lam": 0.0}
    request = make_request(data, activation, d=d, key=key, seeds=seeds, test_samples=n, **numbers)
    squares, status = run_one_point(_squares, request)
    gap, size = (flag(status == 0, square) for square in squares)
    return Equivalence(squared_gap=gap, squared_size=size, status=status)


def _squares(trial: Trial, source: AbstractSource) -> tuple[list[Array], Array]:
    gaussian, gaussian_status = trial.closed_form_moments(source.equivalent_covariance)
    first, first_status = trial.train_moments()
    second, second_status = trial.held_out_moments()
    status = first_failure(gaussian_status, first_status, second_status)
    products = (first.U - gaussian.U) * (second.U - gaussian.U), gaussian.U**2
    off_diagonal = jnp.tri(len(trial.W), k=-1, dtype=bool)
    means = [product.mean(where=off_diagonal, dtype=float) for product in products]
    return means, status.max(keepdims=True)[None]
