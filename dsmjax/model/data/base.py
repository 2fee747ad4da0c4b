"""What a kind of data supplies: its modes, its exact score and its samples."""

import abc
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import Partial

from dsmjax.model.checks import whole_number
from dsmjax.results import OK

from .exact import ExactScore, gaussian_exact_score
from .spectra import Spectrum


class Population(NamedTuple):
    """All that a simulation needs of the data, in a form that passes through `jit`.

    `source(stream, d, D)` draws an `AbstractSource` in dimension d. D is a manifold's own.
    """

    source: Partial
    status: Any = OK


class AbstractData(eqx.Module):
    """A distribution of x in R^d.

    Its fields are its parameters alone. Whatever follows from them is worked out when it is
    asked for, so a copy made by `grad`, `tree_at` or an optimiser cannot be out of step.
    """

    # Python's plain lookup: Equinox's would take a third of the time of a call's checks.
    __getattribute__ = object.__getattribute__

    @property
    @abc.abstractmethod
    def spectrum(self) -> Spectrum:
        """The eigenvalues of the covariance that the features see, which set their modes."""

    @abc.abstractmethod
    def population(self) -> Population:
        """Where its samples come from."""

    def exact_score(self, t: Any) -> ExactScore:
        """What the exact score achieves at checked times, which broadcast with `ratios`."""
        if not self.has_linear_score:
            raise ValueError(
                f"{type(self).__name__} has no exact score: give it a method exact_score, "
                "or set has_linear_score if it is Gaussian"
            )
        return gaussian_exact_score(self.spectrum, self.status, t)

    @property
    def has_linear_score(self) -> bool:
        """Whether the theory may take the exact score to be that of the Gaussian."""
        return False

    @property
    def is_gaussian(self) -> bool:
        """Whether the samples really are Gaussian, so that averages over x have a closed form."""
        return self.has_linear_score

    @property
    def has_true_score(self) -> bool:
        """Whether `exact_score` is that of these data, and not of a stand-in."""
        return True

    @property
    def status(self) -> Any:
        """Of the parameters that do not broadcast, if they are traced."""
        return OK

    @property
    def ratios(self) -> Mapping[str, Any]:
        """The fields that broadcast with a call's other numbers."""
        return {}

    @property
    def sample_count(self) -> float:
        """How many different samples there are."""
        return math.inf

    def most_training(self, held_out: int) -> Any:
        """How many samples are left to train on when this many are held out."""
        return max(self.sample_count - held_out, 0)

    def dimension(self, d: Any) -> int:
        """Check the `d` asked of a simulation."""
        if d is None:
            raise ValueError(f"d is needed to simulate a {type(self).__name__}")
        return whole_number("d", d)

    def dimension_range(self, numbers: Mapping[str, Any]) -> tuple[Any, Any]:
        """The least and the greatest d in which these data exist, at the `ratios` in `numbers`."""
        return 1, math.inf

    def with_ratios(self, numbers: Mapping[str, Any]) -> Self:
        """The same data, with the `ratios` in `numbers`."""
        values = [numbers[name] for name in self.ratios]
        return eqx.tree_at(lambda data: [getattr(data, name) for name in self.ratios], self, values)

    def description(self) -> dict[str, Any]:
        """What identifies these data in a saved result, apart from their `ratios`."""
        fixed = jax.tree.leaves(self.with_ratios(dict.fromkeys(self.ratios)))
        return {"parameters": np.concatenate([np.zeros(1), *map(np.ravel, fixed)])}


def check_data(data: Any) -> AbstractData:
    if not isinstance(data, AbstractData):
        raise ValueError(f"data must be a HiddenManifold, Gaussian or Dataset, got {data!r:.60}")
    return data
