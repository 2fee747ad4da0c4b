"""A function standardised under N(0, 1)."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ..numerics.status import is_traced
from .kernel import Kernel, make_kernel
from .measurement import Measurement


class Nonlinearity(eqx.Module):
    """(f − mean)/std, as an activation or a fold. Build one with `nonlinearity`.

    Attributes:
        function: f itself.
        mean, std: of f under N(0, 1).
        scale: the standard deviation of the result: 1, or `std` if the raw scale is kept.
        hermite: the orthonormal Hermite coefficients of the result, from degree 0.
        kinks: where f is not smooth.
        edges: panel edges that, merged with `kinks`, resolve f in Gauss–Legendre quadrature.
        kernel: what the theory needs of it.
    """

    function: Partial
    mean: Array
    std: Array
    scale: Any
    hermite: Array
    kinks: Array
    edges: Array
    kernel: Kernel
    name: str = eqx.field(static=True)

    def __init__(self, name: str, function: Partial, measured: Measurement) -> None:
        self.name, self.function = name, function
        self.mean, self.std, self.hermite, table, self.kinks, self.edges, status = measured
        self.scale = np.float64(1)
        self.kernel = make_kernel(self.hermite, table, status)

    def __call__(self, x: Array) -> Array:
        return (self.function(x) - self.mean) * (self.scale / self.std)

    @property
    def status(self) -> Array:
        return self.kernel.status

    @property
    def is_raw(self) -> bool:
        return not is_traced(self.scale) and bool(np.any(self.scale != 1))

    def with_raw_scale(self) -> "Nonlinearity":
        factor = self.std / self.scale
        scaled = (self.std, self.hermite * factor, self.kernel.scaled(factor**2))
        return eqx.tree_at(lambda f: (f.scale, f.hermite, f.kernel), self, scaled)

    def __repr__(self) -> str:
        return f"{self.name} (raw scale)" if self.is_raw else self.name
