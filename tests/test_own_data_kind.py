"""A kind of data that the package has never heard of: independent coordinates that are ±1."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import dsmjax as dj
from dsmjax.model.data.base import AbstractData, Population
from dsmjax.model.data.exact import ExactScore
from dsmjax.model.data.sources import AbstractSource
from dsmjax.model.data.spectra import Atoms
from dsmjax.numerics.streams import Stream

AT = dict(t=0.3, psi_n=6.0, psi_p=np.array([1.0, 3.0]), lam=1e-2)


class Signs(AbstractSource):
    stream: Stream
    d: int = eqx.field(static=True)

    def at(self, indices):
        return jnp.sign(self.stream.child(indices).normal(self.d))

    @property
    def covariance(self):
        return jnp.eye(self.d)


def signs(stream, d, D):
    return Signs(stream, d)


class WithoutScore(AbstractData):
    @property
    def spectrum(self):
        return Atoms(np.ones(1), np.ones(1))

    def population(self):
        return Population(Partial(signs))


class Hypercube(WithoutScore):
    def exact_score(self, t):
        ratio = 1 / jnp.expm1(2 * jnp.asarray(t))[..., None]  # a²/h
        z, weights = np.polynomial.hermite_e.hermegauss(120)
        mean = jnp.tanh(ratio + jnp.sqrt(ratio) * z.reshape((1,) * jnp.ndim(t) + (-1,)))
        test = ratio[..., 0] * (1 - mean @ weights / weights.sum())
        return ExactScore.flagged(jnp.zeros(test.shape, np.int8), test)


def test_its_score_error_is_measured_from_its_own_exact_score():
    rng, a, h = np.random.default_rng(0), np.exp(-0.3), -np.expm1(-0.6)
    z = rng.normal(size=10**6)
    noisy = a + np.sqrt(h) * z
    sampled = np.mean((z - (noisy - a * np.tanh(a * noisy / h)) / np.sqrt(h)) ** 2)

    curve, gaussian = (
        dj.learning_curve(data, "erf", **AT) for data in (Hypercube(), dj.Gaussian())
    )
    assert_allclose(curve.test, gaussian.test, rtol=1e-14)
    assert_allclose(curve.exact_test, sampled, rtol=0.01)
    assert_allclose(curve.score, (curve.test - curve.exact_test) / h, rtol=1e-12)
    assert curve.bias is None and (curve.exact_test < 0.9 * gaussian.exact_test).all()

    at = {name: AT[name] for name in ("t", "psi_p", "lam")}
    needed = dj.sample_complexity(Hypercube(), "erf", eps=h**2 * curve.score, **at)
    assert_allclose(needed.psi_n_stable[1], AT["psi_n"], rtol=1e-8)


def test_it_sweeps_simulates_and_reruns(tmp_path):
    result = dj.sweep(Hypercube(), "erf", seeds=4, sim_d=80, **AT)
    assert_allclose(result.sim_test_mean, result.test, rtol=0.03)
    assert_allclose(result.sim_score_mean, result.score, atol=0.04)
    dj.save(result, tmp_path / "cube.nc")
    assert dj.rerun(dj.load(tmp_path / "cube.nc"), data=Hypercube()).equals(result)


def test_an_exact_score_that_the_model_beats_is_flagged():
    class Mistaken(Hypercube):
        def exact_score(self, t):
            return ExactScore.flagged(jnp.int8(0), jnp.asarray(0.99))

    curve = dj.learning_curve(Mistaken(), "erf", **AT)
    assert np.isnan(curve.score).all() and "exact_score is wrong" in curve.why()


def test_simulations_of_different_data_are_not_extrapolated_together():
    at = AT | {"key": 0, "seeds": 2, "psi_p": 1.0, "m": 1}
    runs = [dj.simulate(dj.Gaussian([d, 1]), "relu", d=d, **at) for d in (2, 4, 6)]
    with pytest.raises(ValueError, match="differ in data"):
        dj.extrapolate(runs)


def test_without_an_exact_score_it_is_not_given_the_gaussians():
    assert dj.learning_curve(WithoutScore(), "erf", **AT, score=False).ok.all()
    with pytest.raises(ValueError, match="WithoutScore has no exact score"):
        dj.learning_curve(WithoutScore(), "erf", **AT)
