"""The test error E* of the exact score, which no model can beat."""

from typing import Any

import jax
from jax import Array

from dsmjax.model.checks import sanitise
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag
from dsmjax.results import AbstractResult, Status, first_failure, unless

from .spectra import Spectrum


class ExactScore(AbstractResult):
    """What the exact score achieves.

    Attributes:
        test: its test error, E* = (a²/h)·mmse(x | x_t).
        overlap: q*, the share of the latent ξ's variance that x_t explains.
        free_energy: f(q*), the limit of E log P_t(x_t | M)/D.
        entropy: of x_t given M, per dimension: −ψ_D·f(q*).
        status: a `Status` per point.

    Only a `HiddenManifold` has a latent: for other data all but `test` may be None.
    """

    test: Array
    overlap: Array | None
    free_energy: Array | None
    entropy: Array | None
    status: Array

    @classmethod
    def flagged(cls, status: Array, test: Array, **more: Array) -> "ExactScore":
        """With NaN wherever `status` is a failure, and None for any field not given."""
        values = {name: flag(status == 0, x) for name, x in (more | {"test": test}).items()}
        return cls.of(
            dict.fromkeys(("overlap", "free_energy", "entropy")) | values | {"status": status}
        )


def score_error(test: Any, exact_test: Any, h: Any) -> Any:
    """E‖s − ∇log P_t‖²/d = (test − E*)/h"""
    return (test - exact_test) / h


def gaussian_exact_test(spectrum: Spectrum, a2: Array, h: Array) -> Array:
    """a²⟨c/(a²c + h)⟩: E* for Gaussian data, and an upper bound on it for any other."""
    return a2 * spectrum.means(spectrum.resolvent(a2, h))[1]


@jax.jit
def gaussian_exact_score(spectrum: Spectrum, status: Any, t: Array) -> ExactScore:
    safe, valid = sanitise({"t": t})
    test = gaussian_exact_test(spectrum, *signal_and_noise(safe["t"]))
    return ExactScore.flagged(first_failure(status, unless(valid, Status.BAD_INPUT)), test)
