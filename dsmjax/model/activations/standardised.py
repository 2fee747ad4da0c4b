"""A function standardised under N(0, 1)."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Scalar

from .kernel import Kernel, make_kernel
from .measurement import Measurement


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Standardised:
    """(f − mean)/std, with all the numbers that describe it. Made by `standardise`, for one call.

    Attributes:
        function: f itself.
        mean, std: of f under N(0, 1).
        hermite: the orthonormal Hermite coefficients of the result, from degree 0.
        kinks: where f is not smooth.
        edges: panel edges that, merged with `kinks`, resolve f in Gauss–Legendre quadrature.
        kernel: what the theory needs of it.
        is_raw: whether f is only centred, and keeps its variance.
    """

    function: Partial
    mean: Scalar
    std: Scalar
    hermite: Float[Array, " degree"]
    kinks: Float[Array, " kink"]
    edges: Float[Array, " edge"]
    kernel: Kernel
    name: str = dataclasses.field(metadata={"static": True})
    is_raw: bool = dataclasses.field(metadata={"static": True}, default=False)

    @classmethod
    def of(cls, name: str, function: Partial, measured: Measurement) -> "Standardised":
        mean, std, hermite, table, kinks, edges, status = measured
        kernel = make_kernel(hermite, table, status)
        return cls(function, mean, std, hermite, kinks, edges, kernel, name)

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return (self.function(x) - self.mean) * (self.scale / self.std)

    @property
    def scale(self) -> Scalar | float:
        """The standard deviation of the result."""
        return self.std if self.is_raw else 1.0

    @property
    def status(self) -> Scalar:
        return self.kernel.status

    def with_raw_scale(self) -> "Standardised":
        if self.is_raw:
            return self
        hermite, kernel = self.hermite * self.std, self.kernel.scaled(self.std**2)
        return dataclasses.replace(self, hermite=hermite, kernel=kernel, is_raw=True)

    def description(self, role: str) -> dict[str, Any]:
        """For a saved result. A name rebuilds it, but a user's function needs its series too."""
        if not self.name.startswith("<"):
            return {role: self.name}
        source = getattr(self.function.func, "source", None)
        series = {role: self.name, f"{role}_hermite": np.asarray(self.hermite)}
        return series | ({f"{role}_source": source} if source else {})

    def __repr__(self) -> str:
        return f"{self.name} (raw scale)" if self.is_raw else self.name
