"""The forward and reverse processes, their scores, and the measures of samples."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import dsmjax as dj
from dsmjax.generation.measures import copied_share, covariance_error, manifold_distance
from dsmjax.generation.network import ScoreNetwork
from dsmjax.generation.sampler import diffuse, generate, time_grid
from dsmjax.generation.scores import EmpiricalScore, GaussianScore, NetworkScore
from dsmjax.simulation.draws import draw


@pytest.fixture(scope="module")
def plane():
    return draw(dj.HiddenManifold(0.5), d=8, key=0)


def test_forward_noise_has_the_right_mean_and_variance():
    noisy = np.asarray(diffuse(np.full((500, 200), 3.0), t=0.4, key=0))
    expected = 3 * math.exp(-0.4), -math.expm1(-0.8)
    np.testing.assert_allclose([noisy.mean(), noisy.var()], expected, rtol=0.015)


def test_scores_are_gradients_of_the_log_density(plane):
    t, point = 0.2, np.linspace(-1, 1, 8)
    a, h, x, C = math.exp(-t), -math.expm1(-2 * t), plane.samples(20), np.asarray(plane.covariance)

    def log_mixture(y):
        return jax.nn.logsumexp(-((y[None] - a * x) ** 2).sum(1) / (2 * h))

    expected = jax.jit(jax.grad(log_mixture))(point)
    np.testing.assert_allclose(EmpiricalScore(x)(t, point), expected, rtol=1e-11)
    expected = -np.linalg.solve(a**2 * C + h * np.eye(8), point)
    np.testing.assert_allclose(GaussianScore(C)(t, point), expected, rtol=1e-11)


def test_the_empirical_score_is_stable_at_tiny_times(plane):
    x, t = np.asarray(plane.samples(20)), 1e-9
    expected = (math.exp(-t) * x[3] - x[3] - 0.01) / -math.expm1(-2 * t)
    np.testing.assert_allclose(EmpiricalScore(x)(t, x[3] + 0.01), expected, rtol=1e-10)


def test_the_exact_score_recovers_the_covariance(plane):
    samples = generate(GaussianScore(plane.covariance), 20_000, key=1)
    floor = math.sqrt((np.trace(plane.covariance) ** 2 / np.sum(plane.covariance**2) + 1) / 20_000)
    assert covariance_error(samples, plane.covariance) < 2 * floor
    assert manifold_distance(samples, plane).max() < 1e-6


def test_the_sampler_is_of_second_order():
    def variance_error(count):
        times = time_grid(count, start=6, end=1e-5)
        return np.var(generate(lambda t, x: -x, 1000, d=500, key=0, times=times)) - 1

    assert 1.7 < math.log2(variance_error(31) / variance_error(61)) < 2.4


def test_the_empirical_score_returns_the_training_points(plane):
    x = np.asarray(plane.samples(20))
    samples = np.asarray(generate(EmpiricalScore(x), 2000, key=1))
    distances = np.linalg.norm(samples[:, None] - x[None], axis=2)
    assert distances.min(1).max() < 1e-8 and copied_share(samples, x) == 1
    assert np.abs(np.bincount(distances.argmin(1), minlength=20) - 100).max() < 40
    np.testing.assert_allclose(generate(EmpiricalScore(x), 5, key=1), samples[:5], atol=1e-12)


@pytest.mark.slow
def test_networks_copy_only_when_samples_are_few():
    manifold = draw(dj.HiddenManifold(0.5), d=24, key=0)

    def generated(n):
        x = manifold.samples(n)
        networks = [
            ScoreNetwork.random("relu", d=24, p=300, t=t, key=0, seed=seed).fit(
                x, lam=1e-4, tolerance=0.1
            )
            for seed, t in enumerate(time_grid(16, start=3, end=0.005))
        ]
        score = NetworkScore(networks[::-1])
        np.testing.assert_allclose(score(1.01 * networks[4].t, x), networks[4](x), atol=1e-10)
        samples = generate(score, 500, key=1)
        return copied_share(samples, x), covariance_error(samples, manifold.covariance)

    (few_copied, few_error), (many_copied, many_error) = generated(6), generated(600)
    assert few_copied > 1 / 3 and many_copied < 0.02
    assert many_error < few_error / 3


def test_distance_from_a_plane_and_from_a_fold(plane):
    _, vectors = np.linalg.eigh(plane.covariance)
    off = np.asarray(plane.samples(3)) + 0.5 * vectors[:, 0]
    np.testing.assert_allclose(manifold_distance(off, plane), 0.5 / math.sqrt(8), rtol=1e-10)

    folded = draw(dj.HiddenManifold(0.25, "tanh"), d=8, key=0)
    M, std = np.asarray(folded.source.matrix)[:, :2], float(dj.nonlinearity("tanh").std)
    off = np.asarray(folded.samples(3)) + 0.1 * np.random.default_rng(0).normal(size=(3, 8))
    fits = [
        scipy.optimize.least_squares(
            lambda z, y=y: np.tanh(M @ z) / std - y, np.zeros(2), ftol=1e-14
        )
        for y in off
    ]
    expected = [math.sqrt(2 * fit.cost / 8) for fit in fits]
    np.testing.assert_allclose(manifold_distance(off, folded), expected, rtol=1e-6)


def test_copies_and_covariance_by_hand():
    training = np.array([[0.0, 0], [0, 0], [4, 0]])
    assert copied_share([[0.9, 0], [1.1, 0], [2, 0], [4, 0.1]], training) == 0.5
    assert covariance_error([[1, 0], [-1, 0]], np.eye(2)) == pytest.approx(1)


def test_bad_arguments_are_refused(plane):
    exact, network = GaussianScore(np.eye(2)), ScoreNetwork.random("relu", d=2, p=2, t=1.0, key=0)
    rows = draw(dj.Dataset(np.eye(8)), key=0)
    for call, message in [
        (lambda: generate(exact, 1, key=0, times=[0.1, 1]), "strictly decreasing"),
        (lambda: generate(exact, 1, key=0, times=[1, 0]), "t must be in"),
        (lambda: generate(exact, 10**13, key=0), "GB of memory"),
        (lambda: generate(lambda t, x: -x, 1, key=0), "d is needed"),
        (lambda: generate(network, 1, key=0), "NetworkScore"),
        (lambda: time_grid(10, start=0.1, end=1), "end < start"),
        (lambda: GaussianScore(-np.eye(2)), "positive semi-definite"),
        (lambda: NetworkScore([]), "non-empty"),
        (lambda: manifold_distance(jnp.ones((1, 8)), rows), "HiddenManifold or Gaussian"),
        (lambda: covariance_error(np.ones((5, 3)), plane.covariance), r"\(d, d\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
