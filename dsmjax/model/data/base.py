"""The kinds of data. Each has mean 0 and variance 1 per coordinate, on average."""

import abc
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx

from dsmjax.model.checks import whole_number
from dsmjax.model.derived import AbstractDerived
from dsmjax.numerics.streams import Stream

from .sources import AbstractSource
from .spectra import Spectrum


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


def check_data(data: Any) -> AbstractData:
    if not isinstance(data, AbstractData):
        raise ValueError(f"data must be a HiddenManifold, Gaussian or Dataset, got {data!r:.60}")
    return data if data.is_as_built else data.rebuilt()
