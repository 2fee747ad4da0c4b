"""The test error E* of the exact score, which no model can beat."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dsmjax.model.checks import check, sanitise
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.model.data.manifold import HiddenManifold
from dsmjax.model.data.spectra import MarchenkoPastur, Spectrum
from dsmjax.model.replica.fold import Fold
from dsmjax.model.replica.maximum import Maximum, maximise
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag, not_negative
from dsmjax.results import AbstractResult, Status, first_failure, unless

_sanitise = jax.jit(sanitise)


class ExactScore(AbstractResult):
    """What the exact score achieves.

    Attributes:
        test: its test error, E* = (a²/h)·mmse(x | x_t).
        overlap: q*, the share of the latent ξ's variance that x_t explains.
        free_energy: f(q*), the limit of E log P_t(x_t | M)/D.
        status: a `Status` per point.

    Only a `HiddenManifold` has a latent: for other data `overlap` and `free_energy` are None.
    """

    test: Array
    overlap: Array | None
    free_energy: Array | None
    status: Array


def exact_score(data: AbstractData, *, t: ArrayLike) -> ExactScore:
    """The exact score's test error at time `t`, which broadcasts with the data's `psi_D`."""
    data = check_data(data)
    arrays = check(t=t, **data.ratios)
    if isinstance(data, HiddenManifold) and data.is_folded:
        safe, valid = _sanitise(arrays)
        found = maximise(Fold.of(data.fold), safe["t"], safe["psi_D"])
        return _folded(found, data.fold.status, valid)
    return _gaussian(data.spectrum, data.status, arrays)


def gaussian_exact_test(spectrum: Spectrum, a2: Array, h: Array) -> Array:
    """a²⟨c/(a²c + h)⟩: E* for Gaussian data, and an upper bound on it for any other."""
    return a2 * spectrum.resolvent(a2, h)[1]


@jax.jit
def _gaussian(spectrum: Spectrum, status: Any, arrays: dict[str, Any]) -> ExactScore:
    safe, valid = sanitise(arrays)
    a2, h = signal_and_noise(safe["t"])
    overlap = free_energy = None
    if isinstance(spectrum, MarchenkoPastur):
        psi_D = safe["psi_D"]
        spectrum = spectrum._replace(psi_D=psi_D)
        # For a linear fold Y given V is normal, and this is the reciprocal of its variance.
        precision = spectrum.resolvent(a2, h)[0]
        odds = a2 * precision / psi_D  # q/(1 − q)
        overlap = odds / (1 + odds)
        log_evidence = (jnp.log(precision / (2 * jnp.pi)) - 1) / 2
        free_energy = (overlap - jnp.log1p(odds)) / 2 + log_evidence / psi_D
    status = first_failure(status, unless(valid, Status.BAD_INPUT))
    return _flagged(status, gaussian_exact_test(spectrum, a2, h), overlap, free_energy)


@jax.jit
def _folded(found: Maximum, fold_status: Array, valid: Array) -> ExactScore:
    status = first_failure(fold_status, unless(valid, Status.BAD_INPUT), found.status)
    return _flagged(status, not_negative(found.test), found.overlap, found.free_energy)


def _flagged(status: Array, *values: Array | None) -> ExactScore:
    test, overlap, free_energy = jax.tree.map(lambda value: flag(status == 0, value), values)
    return ExactScore(test, overlap, free_energy, status)
