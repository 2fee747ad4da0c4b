"""Any spectrum, m noise draws per sample, finite d, and the bias–variance split."""

import itertools
import math

import jax
import numpy as np
import oracle
import pytest
import references
from numpy.testing import assert_allclose
from support import SUPPORTED, log_uniform

import dsmjax as dj

AT = dict(t=0.02, psi_n=4.0, psi_p=np.array([0.5, 4.0, 30.0]), lam=1e-3)


def test_the_reference_is_met():
    for row in references.read("general"):
        data = dj.Gaussian([float(c) for c in row.pop("eigenvalues").split()])
        activation, expected = row.pop("activation"), [row.pop("test"), row.pop("train")]
        curve = dj.learning_curve(data, activation, **row)
        assert_allclose([curve.test, curve.train], expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_no_failure_for_any_m_and_hard_spectra(activation):
    p = log_uniform(5, 10**5, SUPPORTED | {"m": (1, 1e6)})
    del p["psi_D"]
    p["m"][::7] = 1
    p["psi_p"][::5] = (p["m"] * p["psi_n"])[::5].clip(max=1e5)  # The interpolation peak.
    kernel = getattr(oracle, f"{activation}_kernel")()
    for eigenvalues in ([4, 1, 0, 0, 0], np.geomspace(1, 1e-12, 5).tolist()):
        curve = dj.learning_curve(dj.Gaussian(eigenvalues), activation, **p)
        assert curve.ok.all(), curve.why()
        assert ((curve.bias >= 0) & (curve.variance >= 0)).all()
        for i in (0, 1, 5):
            expected = oracle.errors(oracle.atoms(eigenvalues), kernel, **{n: p[n][i] for n in p})
            found = [curve.test[i], curve.train[i]]
            assert_allclose(found, np.array(expected[:2], float), rtol=1e-9, atol=1e-13)


def test_large_m_and_d_approach_the_limit_at_first_order():
    data = dj.HiddenManifold(0.3)
    limit = dj.learning_curve(data, "relu", **AT).test[None]
    for name in ("m", "d"):
        sizes = np.array([[1e7], [1e8], [math.inf]])
        gaps = dj.learning_curve(data, "relu", **AT, **{name: sizes}).test - limit
        assert_allclose(gaps[0] / gaps[1], 10, rtol=1e-3)
        assert_allclose(gaps[2], 0, atol=1e-12)


@pytest.mark.parametrize("d", [math.inf, 50])
def test_a_sampled_manifold_spectrum_approaches_the_manifold(d):
    limit = dj.learning_curve(dj.HiddenManifold(0.25), "relu", d=d, **AT).test
    gaps = []
    for size in (40, 1280):
        M = np.random.default_rng(0).normal(size=(size, size // 4))
        data = dj.Gaussian(np.linalg.eigvalsh(M @ M.T).clip(0))
        gaps.append(abs(dj.learning_curve(data, "relu", d=d, **AT).test / limit - 1).max())
    assert gaps[1] < min(gaps[0] / 10, 2e-3)


def brute_force_finite_size(c, powers, d, *, t, psi_n, psi_p, lam):
    """The test error from Φ, with every tuple of eigenvalues listed, by fixed-point iteration."""
    a2, blocks = np.exp(-2 * t), []
    for degree, power in enumerate(powers, 1):
        tuples = np.array(list(itertools.product(c, repeat=degree)))
        dimension = d ** (degree - 1) / math.factorial(degree)
        S = power / dimension * (a2 * tuples).prod(1)
        blocks.append((dimension, S, power / dimension * (a2 * tuples + 1 - a2).prod(1) - S))

    def loss(q):
        y = g = 1.0
        for _ in range(600):
            signal, noise = (
                sum(
                    n * np.mean((S, N)[k] / (1 + g * (S * (y + q) + N * (1 + q))))
                    for n, S, N in blocks
                )
                for k in (0, 1)
            )
            g, y = psi_p / (lam + (y + q) * signal + (1 + q) * noise), 1 / (1 + g * signal / psi_n)
        _, S, N = blocks[0]
        return 1 + q - (1 + q) ** 2 * np.mean(N * g / (1 + g * (S * (y + q) + N * (1 + q))))

    return loss(1e-20j).imag / 1e-20


@pytest.mark.parametrize(
    ("eigenvalues", "powers", "rtol"),
    [
        (np.array([5, 1, 0.2, 0]), [0.6, 0.25, 0.15], 1e-11),
        (np.append(np.geomspace(1, 1e-5, 60), [0] * 10), [0.7, 0.3], 1e-6),  # Long, so condensed.
        (np.geomspace(1, 1e-3, 26), [0.7, 0, 0.3], 1e-6),
    ],
)
def test_finite_size_blocks_match_the_full_sum(eigenvalues, powers, rtol):
    at = dict(t=0.1, psi_n=2.0, psi_p=3.0, lam=1e-2)
    activation = dj.hermite(np.sqrt([0, *powers]))
    curve = dj.learning_curve(dj.Gaussian(eigenvalues), activation, d=20, **at)
    expected = brute_force_finite_size(eigenvalues / eigenvalues.mean(), powers, 20, **at)
    assert_allclose(curve.test, expected, rtol=rtol)


def test_bias_is_the_error_of_the_mean_score():
    """With linear features and infinite data, B has a closed form that can be averaged over W."""
    d, p, t, lam = 60, 45, 0.2, 0.05
    c, h = np.repeat([1.8, 0.2], d // 2), -np.expm1(-2 * t)
    sigma = (1 - h) * c + h
    W = np.random.default_rng(0).normal(size=(400, p, d)) / d**0.5
    maps = W.mT @ np.linalg.solve((W * sigma) @ W.mT + lam * np.eye(p), W)  # score = −maps·x
    mean = np.diagonal(maps.mean(0))
    variance = np.mean(((maps - np.diag(mean)) ** 2 * sigma).sum(-1))
    curve = dj.learning_curve(dj.Gaussian(c), "identity", t=t, psi_n=np.inf, psi_p=p / d, lam=lam)
    assert_allclose(curve.bias, np.mean(sigma * (mean - 1 / sigma) ** 2), rtol=0.02)
    assert_allclose(curve.variance, variance, rtol=0.02)


def test_finite_size_theory_is_differentiable_in_d():
    @jax.jit
    @jax.value_and_grad
    def test_error(d):
        return dj.learning_curve(dj.HiddenManifold(0.3), "relu", d=d, **AT | {"psi_p": 9.0}).test

    difference = (test_error(100.01)[0] - test_error(99.99)[0]) / 0.02
    assert_allclose(test_error(100.0)[1], difference, rtol=1e-7)


@pytest.mark.parametrize(("activation", "d", "seeds"), [("relu", 40, 16), ("tanh", 20, 64)])
def test_finite_size_theory_closes_most_of_the_gap_to_simulation(activation, d, seeds):
    data, at = dj.HiddenManifold(0.5), dict(t=0.02, psi_n=6.0, psi_p=[4.0, 8.0, 16.0], lam=1e-3)
    simulated = dj.simulate(data, activation, d=d, key=0, seeds=seeds, **at).mean.test
    limit, finite = (dj.learning_curve(data, activation, d=x, **at).test for x in (math.inf, d))
    assert (abs(finite - simulated) < abs(limit - simulated) / 2).all()
