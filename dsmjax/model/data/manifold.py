"""Data on a linear or folded manifold."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dsmjax.model.activations.catalogue import NonlinearityLike, nonlinearity
from dsmjax.model.activations.nonlinearity import Nonlinearity
from dsmjax.model.checks import checked
from dsmjax.numerics.streams import Stream
from dsmjax.results import summarise

from .base import AbstractData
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
