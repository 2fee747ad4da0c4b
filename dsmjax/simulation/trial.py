"""One seed of the experiment: draw the data and the features, fit, and measure the errors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.data.base import Population
from dsmjax.model.data.sources import AbstractSource
from dsmjax.model.schedule import amplitudes, signal_and_noise
from dsmjax.numerics.flags import not_negative
from dsmjax.numerics.streams import Stream
from dsmjax.results import OK, Status, first_failure, unless
from dsmjax.simulation.moments.empirical import (
    Moments,
    Samples,
    Terms,
    averaged_moments,
    drawn_moments,
)
from dsmjax.simulation.moments.population import gaussian_moments
from dsmjax.simulation.moments.smoothing import Smoother, smoother

from .draws import seed_streams
from .ridge import by_cholesky, by_eigenvectors

_LEAST_SINGLE = 1e-3


class Layout(NamedTuple):
    """All that is static. Settings with one layout share their compiled code."""

    d: int
    sizes: tuple[int, ...]  # The values of p, ascending.
    room: int  # For the training samples, times their noise draws if those are finite.
    has_draws: bool
    test_samples: int | None  # None for the closed form of Gaussian data.
    uses_eigenvectors: bool
    terms: Terms
    tolerance: float

    @property
    def needs_series(self) -> bool:
        return not self.has_draws or self.test_samples is not None


class Setting(NamedTuple):
    """The numbers that U and V depend on, and the ridges to fit them with."""

    t: Any
    D: Any
    n: Any
    m: Any
    order: Any
    converged: Any
    lams: Any
    taus: Any


class Model(NamedTuple):
    """What the seeds of a setting share."""

    activation: Standardised
    setting: Setting
    smoother: Smoother | None


class Trial(NamedTuple):
    """What one seed learns from."""

    samples: Samples
    W: Array  # Divided by √d.
    noise: Stream


def share(layout: Layout, activation: Standardised, setting: Setting) -> Model:
    if not layout.needs_series:
        return Model(activation, setting, None)
    _, root_h = amplitudes(setting.t)
    table = smoother(activation, root_h, layout.d, layout.terms.capacity)
    return Model(activation, setting, table)


def draw_trial(
    layout: Layout, data: Population, model: Model, seed: Stream
) -> tuple[AbstractSource, Trial]:
    d, streams = layout.d, seed_streams(seed, layout.d)
    source = data.source(streams.data, d, model.setting.D)
    W = streams.features.normal_matrix(layout.sizes[-1], d) / np.sqrt(d)
    return source, Trial(source.at, W, streams.noise)


def train_moments(layout: Layout, model: Model, trial: Trial) -> tuple[Moments, Array]:
    """U and V, and the status of each feature."""
    setting, samples = model.setting, trial.samples
    if not layout.has_draws:
        return _averaged(layout, model, trial, samples, setting.n, layout.room)
    moments = drawn_moments(
        trial.W,
        samples,
        count=setting.n,
        draws=setting.m,
        room=layout.room,
        t=setting.t,
        activation=model.activation,
        noise=trial.noise,
        dtype=layout.terms.dtype,
    )
    return moments, jnp.full(len(trial.W), OK)


def held_out_moments(layout: Layout, model: Model, trial: Trial) -> tuple[Moments, Array]:
    """Ũ and Ṽ from held-out samples, and the status of each feature."""
    count = layout.test_samples
    assert count is not None
    return _averaged(
        layout, model, trial, lambda indices: trial.samples(-1 - indices), count, count
    )


def closed_form_moments(
    layout: Layout, model: Model, trial: Trial, covariance: Array
) -> tuple[Moments, Array]:
    """Ũ and Ṽ for Gaussian data of this covariance, and the status of each feature."""
    a2, h = signal_and_noise(model.setting.t)
    covariance = a2 * covariance + h * np.eye(layout.d)
    # Ũ is never inverted, so it can bear the rounding that the noise terms of U can.
    moments, converged = gaussian_moments(
        trial.W, covariance, h, model.activation, layout.tolerance, layout.terms.noise_dtype
    )
    return moments, jnp.full(len(trial.W), unless(converged, Status.SLOW_SERIES))


def _averaged(
    layout: Layout, model: Model, trial: Trial, samples: Samples, count: Any, room: int
) -> tuple[Moments, Array]:
    setting = model.setting
    assert model.smoother is not None
    moments, errors = averaged_moments(
        trial.W,
        samples,
        count=jnp.asarray(count),
        room=room,
        a=amplitudes(setting.t)[0],
        smoother=model.smoother,
        order=setting.order,
        terms=layout.terms,
    )
    return moments, first_failure(
        unless(setting.converged, Status.SLOW_SERIES),
        unless(errors < max(100 * layout.tolerance, 1e-4), Status.UNRESOLVED),
    )


def leading_status(of_features: Array, sizes: tuple[int, ...]) -> Array:
    """A size fails if any of its features does."""
    return jax.lax.cummax(of_features)[np.array(sizes) - 1]


def measure_errors(
    layout: Layout, data: Population, model: Model, seed: Stream
) -> tuple[dict[str, Array], Array]:
    """The errors and their status, each of shape (ridges, sizes)."""
    setting, sizes = model.setting, layout.sizes
    source, trial = draw_trial(layout, data, model, seed)
    train, train_status = train_moments(layout, model, trial)
    if layout.test_samples is None:
        test, test_status = closed_form_moments(layout, model, trial, source.covariance)
    else:
        test, test_status = held_out_moments(layout, model, trial)
    if layout.uses_eigenvectors:
        fit = by_eigenvectors(train, test, sizes, setting.lams, setting.taus)
    else:
        fit = by_cholesky(train, test, sizes, setting.lams)
    errors = {"test": fit.test.astype(float), "train": not_negative(fit.train.astype(float))}
    # The train error is a difference from 1, so float32 cannot resolve a small one.
    is_resolved = (layout.terms.dtype == np.float64) | (fit.train > _LEAST_SINGLE)
    if source.has_linear_score:
        a2, h = signal_and_noise(setting.t)
        signal = a2 * source.eigenvalues
        errors["score"] = (errors["test"] - (signal / (signal + h)).mean()) / h
    return errors, first_failure(
        leading_status(first_failure(train_status, test_status), sizes)[None],
        unless(fit.is_regular & is_resolved, Status.SINGULAR),
        unless(jnp.isfinite(fit.test), Status.OUT_OF_RANGE),
    )
