"""Data on a linear or folded manifold."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from dsmjax.model.activations.nonlinearity import (
    Nonlinearity,
    NonlinearityLike,
    nonlinearity,
    standardise,
)
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import checked, sanitise
from dsmjax.model.replica.fold import Fold
from dsmjax.model.replica.maximum import Maximum, maximise
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import not_negative
from dsmjax.numerics.streams import Stream
from dsmjax.results import OK, Status, first_failure, summarise, unless

from .base import AbstractData, Population
from .exact import ExactScore, gaussian_exact_test
from .sources import LatentSource
from .spectra import MarchenkoPastur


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
        self.fold = _unless_raw(nonlinearity(fold))

    @property
    def spectrum(self) -> MarchenkoPastur:
        kernel = _standardised(self.fold).kernel
        return MarchenkoPastur(self.psi_D, kernel.linear, kernel.nonlinear)

    def population(self) -> Population:
        fold = _standardised(self.fold)
        return Population(Partial(_source, fold if self.is_folded else None), fold.status)

    def exact_score(self, t: Any) -> ExactScore:
        numbers = {"t": t, "psi_D": checked("psi_D", self.psi_D)}
        if not self.is_folded:
            return _linear_exact_score(numbers)
        fold, (safe, valid) = _standardised(self.fold), _sanitise(numbers)
        found = maximise(Fold.of(fold), safe["t"], safe["psi_D"])
        return _with_latent(found, safe["psi_D"], fold.status, valid)

    @property
    def is_folded(self) -> bool:
        return self.fold.function.func.name != "identity"  # pyright: ignore[reportFunctionMemberAccess]

    @property
    def has_linear_score(self) -> bool:
        return not self.is_folded

    @property
    def status(self) -> Any:
        return _standardised(self.fold).status

    @property
    def ratios(self) -> Mapping[str, Any]:
        return {"psi_D": self.psi_D}

    def dimension_range(self, numbers: Mapping[str, Any]) -> tuple[Any, Any]:
        return 0.5 / numbers["psi_D"], math.inf  # Below this, D rounds to 0.

    def description(self) -> dict[str, Any]:
        return _standardised(self.fold).description("fold")

    def __repr__(self) -> str:
        return f"HiddenManifold(psi_D={summarise(self.psi_D)}, fold={self.fold!r})"


def _standardised(fold: Nonlinearity) -> Standardised:
    return standardise(_unless_raw(fold))


def _unless_raw(fold: Nonlinearity) -> Nonlinearity:
    if fold.is_raw:
        raise ValueError("a fold is always standardised; raw_scale is for activations")
    return fold


def _source(fold: Standardised | None, stream: Stream, d: int, D: Any) -> LatentSource:
    matrix = stream.child(0).normal_matrix(d, d) * (jnp.arange(d) < D)[None] / jnp.sqrt(D)
    return LatentSource(matrix, fold, stream.child(1))


_sanitise = jax.jit(sanitise)


@jax.jit
def _linear_exact_score(numbers: dict[str, Array]) -> ExactScore:
    """The replica formula in closed form: Y given V is normal, with the variance 1/`precision`."""
    safe, valid = sanitise(numbers)
    psi_D, (a2, h) = safe["psi_D"], signal_and_noise(safe["t"])
    spectrum = MarchenkoPastur(psi_D, 1.0, 0.0)
    precision = spectrum.means(spectrum.resolvent(a2, h))[0]
    odds = a2 * precision / psi_D  # q/(1 − q)
    overlap = odds / (1 + odds)
    log_evidence = (jnp.log(precision / (2 * jnp.pi)) - 1) / 2
    free_energy = (overlap - jnp.log1p(odds)) / 2 + log_evidence / psi_D
    test = gaussian_exact_test(spectrum, a2, h)
    return _with_latent(Maximum(test, overlap, free_energy, jnp.asarray(OK)), psi_D, OK, valid)


@jax.jit
def _with_latent(found: Maximum, psi_D: Array, fold_status: Any, valid: Array) -> ExactScore:
    status = first_failure(fold_status, unless(valid, Status.BAD_INPUT), found.status)
    latent = {"overlap": found.overlap, "free_energy": found.free_energy}
    return ExactScore.flagged(
        status, not_negative(found.test), entropy=-psi_D * found.free_energy, **latent
    )
