"""One seed of an experiment: its data, its features and their moments."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.schedule import amplitudes, signal_and_noise
from dsmjax.numerics.linalg.triangles import Size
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
from dsmjax.simulation.moments.smoothing import Smoother, make_smoother

WithStatus = tuple[Moments, Int[Array, " p"]]  # Of each feature.


class TrialSpec(NamedTuple):
    """All that is static. Experiments with one of these share their compiled code."""

    d: int
    sizes: tuple[int, ...]  # The values of p, ascending.
    padded_samples: int  # At least n, times the noise draws if those are finite.
    has_draws: bool
    test_samples: int | None  # None for the closed form of Gaussian data.
    uses_eigenvectors: bool
    terms: Terms
    tolerance: float

    @property
    def needs_series(self) -> bool:
        return not self.has_draws or self.test_samples is not None

    @property
    def in_one_precision(self) -> "TrialSpec":
        return self._replace(terms=self.terms._replace(noise_dtype=self.terms.dtype))

    def smoother(self, activation: Standardised, t: Float[Array, ""]) -> Smoother | None:
        if not self.needs_series:
            return None
        return make_smoother(activation, t, self.d, self.terms.capacity)


class Experiment(NamedTuple):
    """The numbers that U and V depend on, and the ridges to fit them with."""

    t: Float[Array, ""]
    D: Int[Array, ""]
    n: Int[Array, ""]
    m: Int[Array, ""]
    order: Int[Array, ""]  # Of the series over the noise.
    converged: Bool[Array, ""]
    lam: Float[Array, " ridges"]
    tau: Float[Array, " ridges"]


class Trial(NamedTuple):
    spec: TrialSpec
    experiment: Experiment
    activation: Standardised
    smoother: Smoother | None
    samples: Samples
    W: Float[Array, "p d"]  # Divided by √d.
    noise: Stream

    def train_moments(self) -> WithStatus:
        """U and V."""
        spec, experiment = self.spec, self.experiment
        if not spec.has_draws:
            return self._averaged(self.samples, experiment.n, spec.padded_samples)
        moments = drawn_moments(
            self.W,
            self.samples,
            count=experiment.n,
            draws=experiment.m,
            padded=spec.padded_samples,
            t=experiment.t,
            activation=self.activation,
            noise=self.noise,
            dtype=spec.terms.dtype,
        )
        return moments, jnp.full(len(self.W), OK)

    def held_out_moments(self) -> WithStatus:
        """Ũ and Ṽ from held-out samples."""
        count = self.spec.test_samples
        assert count is not None
        return self._averaged(lambda indices: self.samples(-1 - indices), count, count)

    def closed_form_moments(self, covariance: Float[Array, "d d"]) -> WithStatus:
        """Ũ and Ṽ for Gaussian data of this covariance."""
        spec, (a2, h) = self.spec, signal_and_noise(self.experiment.t)
        covariance = a2 * covariance + h * jnp.eye(spec.d)
        # Ũ is never inverted, so it can bear the rounding that the noise terms of U can.
        moments, converged = gaussian_moments(
            self.W, covariance, h, self.activation, spec.tolerance, spec.terms.noise_dtype
        )
        return moments, jnp.full(len(self.W), unless(converged, Status.SLOW_SERIES))

    def _averaged(self, samples: Samples, count: Size, padded: int) -> WithStatus:
        assert self.smoother is not None
        moments, errors = averaged_moments(
            self.W,
            samples,
            count=count,
            padded=padded,
            a=amplitudes(self.experiment.t)[0],
            smoother=self.smoother,
            order=self.experiment.order,
            terms=self.spec.terms,
        )
        return moments, first_failure(
            unless(self.experiment.converged, Status.SLOW_SERIES),
            unless(errors < max(100 * self.spec.tolerance, 1e-4), Status.UNRESOLVED),
        )
