"""Gaussian data of any spectrum."""

import contextlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import RANGES, checked, one_number, require_float64, whole_number
from dsmjax.numerics.flags import flag, stand_in
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import OK, Status, summarise, unless

from .base import AbstractData, Population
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

    def __init__(self, eigenvalues: Any = (1.0,), weights: Any = None) -> None:
        require_float64()
        atoms, status = _normalised(_without_rounding_below_zero(eigenvalues), weights)
        self.eigenvalues = flag(status == 0, atoms.values) if is_traced(status) else atoms.values
        self.weights = atoms.weights

    @classmethod
    def isotropic(cls) -> "Gaussian":
        return cls()

    @classmethod
    def power_law(cls, exponent: ArrayLike, size: int = 100) -> "Gaussian":
        """The eigenvalues k^(−exponent) for k = 1 … `size`."""
        size = whole_number("size", size)
        require_memory(64.0 * size, f"a spectrum of {size:,} eigenvalues")
        return cls(np.arange(1.0, size + 1) ** -one_number("exponent", exponent))

    @classmethod
    def subspace(cls, psi_D: ArrayLike) -> "Gaussian":
        """Isotropic within a share `psi_D` of the directions, and zero in the others."""
        share = one_number("psi_D", psi_D)
        return cls([1.0, 0.0], [share, 1 - share])

    @property
    def spectrum(self) -> Atoms:
        return _normalised(self.eigenvalues, self.weights)[0]

    def population(self) -> Population:
        return Population(Partial(_source, self.spectrum), self.status)

    @property
    def has_linear_score(self) -> bool:
        return True

    @property
    def status(self) -> Any:
        parameters = self.eigenvalues, self.weights
        return _normalised(*parameters)[1] if is_traced(parameters) else OK

    def description(self) -> dict[str, Any]:
        return {"eigenvalues": np.asarray(self.eigenvalues), "weights": np.asarray(self.weights)}

    def __repr__(self) -> str:
        return f"Gaussian({summarise(self.eigenvalues)}, weights={summarise(self.weights)})"


def _normalised(eigenvalues: Any, weights: Any) -> tuple[Atoms, Any]:
    """The spectrum with mean 1, and its status. Bad traced values give a harmless one."""
    values = checked("eigenvalues", eigenvalues)
    shares = np.ones(values.shape) if weights is None else checked("weights", weights)
    if values.ndim != 1 or not values.size or shares.shape != values.shape:
        raise ValueError(
            "eigenvalues must be one non-empty list, and weights as long; "
            f"got shapes {values.shape} and {shares.shape}"
        )
    valid, status = ((values > 0) & (shares > 0)).any(), OK
    if is_traced(valid):
        valid &= RANGES["eigenvalues"].holds(values).all() & RANGES["weights"].holds(shares).all()
        values, shares = stand_in(valid, values, 1.0), stand_in(valid, shares, 1.0)
        status = unless(valid, Status.BAD_INPUT)
    elif not valid:
        raise ValueError("eigenvalues must include a positive one, with a positive weight")
    shares = shares / shares.max()  # So that their sum cannot overflow.
    shares = shares / shares.sum()
    return Atoms(values / (shares @ values), shares), status


def _without_rounding_below_zero(eigenvalues: Any) -> Any:
    """Allow for the tiny negative eigenvalues that `eigvalsh` gives for zeros."""
    with contextlib.suppress(TypeError, ValueError):  # Traced, or left for `checked` to name.
        given = np.asanyarray(eigenvalues)
        rounding = given.size * np.finfo(given.dtype).eps * given.max()
        return given * ~((given < 0) & (given > -rounding)) + 0.0
    return eigenvalues


def _source(spectrum: Atoms, stream: Stream, d: int, D: Any) -> LatentSource:
    """Coordinate i has the mean eigenvalue of the i-th of d equal shares of the spectrum."""
    variances = d * jnp.diff(spectrum.mass_below(np.arange(d + 1) / d))[::-1]
    used = variances > 1e-15 * d
    return LatentSource(jnp.diag(jnp.sqrt(jnp.where(used, variances, 1)) * used), None, stream)
