"""Fit one trial, and measure its errors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from dsmjax.model.activations.kernel import SMALLEST_H
from dsmjax.model.data.exact import score_error
from dsmjax.model.data.sources import AbstractSource
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import not_negative
from dsmjax.numerics.linalg.blas import unbatched
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.empirical import Moments
from dsmjax.simulation.moments.series import MARGIN

from .ridge import FitErrors, by_cholesky, by_eigenvectors
from .trial import Trial, TrialSpec

ByName = dict[str, Float[Array, "ridges sizes"]]
_LEAST_SINGLE = 1e-3
_eigenvalues = unbatched(lambda source: source.eigenvalues)


def measure_errors(
    trial: Trial, source: AbstractSource
) -> tuple[ByName, Int[Array, "ridges sizes"]]:
    """The errors and their status."""
    spec, experiment = trial.spec, trial.experiment
    train, train_status = trial.train_moments()
    if spec.test_samples is None:
        test, test_status = trial.closed_form_moments(source.covariance)
    else:
        test, test_status = trial.held_out_moments()
    if spec.uses_eigenvectors:
        fit = by_eigenvectors(train, test, spec.sizes, experiment.lam, experiment.tau)
    else:
        fit = by_cholesky(train, test, spec.sizes, experiment.lam)
    errors = {"test": fit.test.astype(float), "train": not_negative(fit.train.astype(float))}
    excess, (a2, h) = errors["test"], signal_and_noise(experiment.t)
    if source.has_linear_score:
        signal = a2 * _eigenvalues(source)
        errors["score"] = score_error(errors["test"], (signal / (signal + h)).mean(), h)
        excess = h * errors["score"]
    # A size fails if any of its features does.
    of_features = jax.lax.cummax(first_failure(train_status, test_status))
    return errors, first_failure(
        of_features[np.array(spec.sizes) - 1][None],
        unless(h >= SMALLEST_H, Status.OUT_OF_RANGE),  # The score divides a difference by h.
        unless(fit.is_regular & _survives_float32(spec, train, test, fit, excess), Status.SINGULAR),
        unless(jnp.isfinite(fit.test), Status.OUT_OF_RANGE),
    )


def _survives_float32(
    spec: TrialSpec,
    train: Moments,
    test: Moments,
    fit: FitErrors,
    excess: Float[Array, "ridges sizes"],
) -> Bool[Array, "ridges sizes"] | bool:
    """Whether the errors can be trusted, if some terms were in float32. `excess` is test − E*."""
    if spec.terms.noise_dtype == np.float64:
        return True
    if spec.terms.dtype == np.float32:
        return fit.train > _LEAST_SINGLE  # It is a difference from 1.
    eps, allowed = float(np.finfo(np.float32).eps), spec.tolerance / MARGIN

    def change(moments: Moments, loss: Array) -> Array:
        """Of 1 + tr(BᵀUB − 2BᵀV)/d at a fixed B, if all the roundings had one sign."""
        return eps * (moments.rounded * fit.weight_power + jnp.abs(1 - loss))

    # An entry E_ij of the rounding has a cosine, of about 1/√d, as a factor. δB = −(U + λ)⁻¹EB.
    weight_change = 2 * eps * train.rounded / np.sqrt(spec.d) * fit.inverse_norm
    return (
        (weight_change < allowed)
        & (change(train, fit.train) < allowed * fit.train)
        & (change(test, fit.test) < allowed * jnp.minimum(fit.test, jnp.abs(excess)))
    )
