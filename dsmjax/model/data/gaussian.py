"""Gaussian data of any spectrum."""

import contextlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.model.checks import RANGES, checked, one_number, require_float64, whole_number
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import OK, Status, first_failure, summarise, unless

from .base import AbstractData
from .sources import LatentSource
from .spectra import Atoms


class Gaussian(AbstractData):
    """x ~ N(0, C), for any spectrum of C. `Gaussian()` is isotropic.

    Args:
        eigenvalues: of C, zeros allowed. They are scaled to mean 1.
        weights: the share of directions that has each eigenvalue. Equal by default.
    """

    eigenvalues: Array
    weights: Array
    status: Any

    def __init__(self, eigenvalues: Any = (1.0,), weights: Any = None) -> None:
        require_float64()
        values = _without_rounding_below_zero(eigenvalues)
        shares = np.ones(values.shape) if weights is None else checked("weights", weights)
        if values.ndim != 1 or not values.size or shares.shape != values.shape:
            raise ValueError(
                "eigenvalues must be one non-empty list, and weights as long; "
                f"got shapes {values.shape} and {shares.shape}"
            )
        valid = (
            RANGES["eigenvalues"].holds(values).all()
            & RANGES["weights"].holds(shares).all()
            & ((values > 0) & (shares > 0)).any()
        )
        if is_traced((values, shares)):
            values, shares = stand_in(valid, values, 1.0), stand_in(valid, shares, 1.0)
            self.status = unless(valid, Status.BAD_INPUT)
        elif valid:
            self.status = OK
        else:
            raise ValueError("eigenvalues must include a positive one, with a positive weight")
        self.weights = shares / shares.sum()  # pyright: ignore[reportAttributeAccessIssue]
        self.eigenvalues = values / (self.weights @ values)

    def rebuilt(self) -> "Gaussian":
        again = Gaussian(self.eigenvalues, self.weights)
        # Bad traced values have been replaced by now, and only the old status tells of them.
        object.__setattr__(again, "status", first_failure(self.status, again.status))
        return again

    @classmethod
    def isotropic(cls) -> "Gaussian":
        return cls()

    @classmethod
    def power_law(cls, exponent: ArrayLike, size: int = 100) -> "Gaussian":
        """The eigenvalues k^(−exponent) for k = 1 … `size`."""
        ranks = np.arange(1.0, whole_number("size", size) + 1)
        return cls(ranks ** -one_number("exponent", exponent))

    @classmethod
    def subspace(cls, psi_D: ArrayLike) -> "Gaussian":
        """Isotropic within a share `psi_D` of the directions, and zero in the others."""
        share = one_number("psi_D", psi_D)
        return cls([1.0, 0.0], [share, 1 - share])

    @property
    def spectrum(self) -> Atoms:
        return Atoms(self.eigenvalues, self.weights)

    def source(self, stream: Stream, d: int, D: Any) -> LatentSource:
        """Coordinate i has the mean eigenvalue of the i-th of d equal shares of the spectrum."""
        order = jnp.argsort(self.eigenvalues)  # Ascending, so that sums keep the small ones.
        values, weights = (jnp.asarray(x)[order] for x in (self.eigenvalues, self.weights))
        shares, sums = (
            jnp.cumulative_sum(x, include_initial=True) for x in (weights, weights * values)
        )
        variances = d * jnp.diff(jnp.interp(np.arange(d + 1) / d, shares, sums))[::-1]
        used = variances > 1e-15 * d
        scales = jnp.sqrt(jnp.where(used, variances, 1)) * used
        return LatentSource(jnp.diag(scales), None, stream)

    def __repr__(self) -> str:
        return f"Gaussian({summarise(self.eigenvalues)}, weights={summarise(self.weights)})"


def _without_rounding_below_zero(eigenvalues: Any) -> Any:
    """Check eigenvalues, allowing for the tiny negative ones that `eigvalsh` gives for zeros."""
    with contextlib.suppress(TypeError, ValueError):  # Traced, or left for `checked` to name.
        given = np.asarray(eigenvalues)
        rounding = given.size * np.finfo(given.dtype).eps * given.max()
        eigenvalues = np.where((given < 0) & (given > -rounding), 0, given)
    return checked("eigenvalues", eigenvalues)
