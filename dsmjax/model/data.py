"""The kinds of data. Each has mean 0 and variance 1 per coordinate, on average."""

import abc
import contextlib
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..numerics.status import OK, Status, first_failure, is_traced, stand_in, summarise, unless
from ..numerics.streams import Stream
from .catalogue import NonlinearityLike, nonlinearity
from .checks import RANGES, checked, one_number, require_float64, require_memory, whole_number
from .derived import AbstractDerived
from .nonlinearity import Nonlinearity
from .sources import AbstractSource, LatentSource, RowSource
from .spectra import Atoms, MarchenkoPastur, Spectrum


class AbstractData(AbstractDerived):
    """A distribution of x in R^d."""

    status: eqx.AbstractVar[Any]  # Of the parameters that do not broadcast.

    @property
    @abc.abstractmethod
    def spectrum(self) -> Spectrum:
        """The eigenvalues of the covariance that the features see."""

    @abc.abstractmethod
    def source(self, stream: Stream, d: int, D: Any) -> AbstractSource:
        """A random realisation in dimension `d`. `D`, which may be traced, is a manifold's own."""

    def rebuilt(self) -> "AbstractData":
        """The same data, with all that derives from its parameters computed again."""
        return self

    @property
    def ratios(self) -> Mapping[str, Any]:
        """The parameters that broadcast with a call's other numbers."""
        return {}

    @property
    def is_folded(self) -> bool:
        """Whether the exact score needs more than the spectrum."""
        return False

    @property
    def is_gaussian(self) -> bool:
        """Whether averages over x have a closed form."""
        return not self.is_folded

    @property
    def sample_count(self) -> float:
        """How many different samples there are."""
        return math.inf

    def dimension(self, d: Any) -> int:
        """Check the `d` asked of a simulation."""
        if d is None:
            raise ValueError(f"d is needed to simulate a {type(self).__name__}")
        return whole_number("d", d)


class HiddenManifold(AbstractData):
    """x = σ(Mξ/√D), with M (d × D) and ξ (D) standard normal.

    Args:
        psi_D: D/d, in (0, 1]. An array broadcasts with the numbers of each call.
        fold: σ, as a name or a JAX function. It is standardised. The default is linear.
    """

    psi_D: Array
    fold: Nonlinearity

    def __init__(self, psi_D: ArrayLike, fold: NonlinearityLike = "identity") -> None:
        self.psi_D = checked("psi_D", psi_D)
        self.fold = nonlinearity(fold)
        if self.fold.is_raw:
            raise ValueError("a fold is always standardised; raw_scale is for activations")

    def rebuilt(self) -> "HiddenManifold":
        return HiddenManifold(self.psi_D, self.fold)

    @property
    def spectrum(self) -> MarchenkoPastur:
        kernel = self.fold.kernel
        return MarchenkoPastur(self.psi_D, kernel.linear, kernel.nonlinear)

    def source(self, stream: Stream, d: int, D: Any) -> LatentSource:
        matrix = stream.child(0).normal_matrix(d, d) * (jnp.arange(d) < D)[None] / jnp.sqrt(D)
        return LatentSource(matrix, self.fold if self.is_folded else None, stream.child(1))

    @property
    def status(self) -> Any:
        return self.fold.status

    @property
    def ratios(self) -> Mapping[str, Any]:
        return {"psi_D": self.psi_D}

    @property
    def is_folded(self) -> bool:
        return self.fold.name != "identity"

    def __repr__(self) -> str:
        return f"HiddenManifold(psi_D={summarise(self.psi_D)}, fold={self.fold!r})"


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


class Dataset(AbstractData):
    """Your own samples, centred and then divided by one number to mean variance 1.

    The theory sees the spectrum of their covariance, so its score error is relative to the
    Gaussian with that covariance. The simulator trains and tests on the rows themselves.

    Args:
        x: one sample per row. Further axes, as of images, are flattened.

    Attributes:
        rows: (x − mean)/scale.
        mean, scale: per column, and one number for all columns.
        eigenvalues: of the covariance of `rows`, largest first.
    """

    rows: Array
    mean: Array
    scale: Array
    eigenvalues: Array
    status: Any

    def __init__(self, x: Any) -> None:
        require_float64()
        x = checked("x", x)
        if x.ndim < 2 or len(x) < 2 or not x.size:
            raise ValueError(f"x must hold at least two samples, one per row; got shape {x.shape}")
        count, d = len(x), x.size // len(x)
        require_memory(8 * (2 * x.size + 3 * min(count, d) ** 2), f"x of shape {x.shape}")
        x, xp = x.reshape(count, d), x.__array_namespace__()
        valid = xp.isfinite(x).all() & (x != x[:1]).any()
        if is_traced(x):
            x, self.status = stand_in(valid, x, np.eye(count, d)), unless(valid, Status.BAD_INPUT)
        elif valid:
            self.status = OK
        else:
            raise ValueError("x is constant: every row is the same")
        self.mean = x.mean(0)
        centred = x - self.mean[None]
        self.scale = xp.linalg.norm(centred) / x.size**0.5
        self.rows = rows = centred / self.scale
        gram = rows.T @ rows if d <= count else rows @ rows.T
        values = xp.linalg.eigvalsh(gram / count)[::-1]
        self.eigenvalues = xp.pad(xp.maximum(values, 0), (0, d - len(values)))

    @property
    def d(self) -> int:
        return self.rows.shape[-1]

    @property
    def spectrum(self) -> Atoms:
        return Atoms(self.eigenvalues, np.full(self.d, 1 / self.d))

    def source(self, stream: Stream, d: int, D: Any) -> RowSource:
        order = stream.permutation(self.sample_count)
        return RowSource(jnp.asarray(self.rows), order, self.eigenvalues)

    @property
    def is_gaussian(self) -> bool:
        return False

    @property
    def sample_count(self) -> int:
        return self.rows.shape[-2]

    def dimension(self, d: Any) -> int:
        if d is not None and whole_number("d", d) != self.d:
            raise ValueError(f"d must be {self.d}, the dataset's own, or left out; got {d}")
        return self.d

    def __repr__(self) -> str:
        return f"Dataset({self.rows.shape[-2]} rows, d={self.d}, scale={summarise(self.scale)})"


def check_data(data: Any) -> AbstractData:
    if not isinstance(data, AbstractData):
        raise ValueError(f"data must be a HiddenManifold, Gaussian or Dataset, got {data!r:.60}")
    return data if data.is_as_built else data.rebuilt()
