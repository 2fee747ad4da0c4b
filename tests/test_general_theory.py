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
        # From the unrounded errors: `score` and `bias` themselves are never negative.
        h = -np.expm1(-2 * p["t"])
        of_mean_fit = curve.test - h * curve.variance
        assert (curve.variance > 0).all() and (
            of_mean_fit > curve.exact_test - 1e-14 * curve.test
        ).all()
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


@pytest.mark.parametrize("d", [math.inf, 1280])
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
    d = max(len(eigenvalues), 20)
    curve = dj.learning_curve(dj.Gaussian(eigenvalues), activation, d=d, **at)
    expected = brute_force_finite_size(eigenvalues / eigenvalues.mean(), powers, d, **at)
    assert_allclose(curve.test, expected, rtol=rtol)


@pytest.mark.parametrize("seed", range(3))
def test_a_finite_d_has_the_spectrum_that_a_simulation_draws(seed):
    rng, dimensions = np.random.default_rng(seed), np.array([1, 4, 7, 12])
    data = dj.Gaussian(rng.pareto(0.7, 12) * (rng.random(12) < 0.8), rng.random(12))
    at = dict(t=0.1, psi_n=4.0, psi_p=np.full(4, 8.0), lam=1e-3)
    together = dj.learning_curve(data, "relu", d=dimensions, **at)
    for i, d in enumerate(dimensions):
        variances = np.diag(dj.draw(data, d=d, key=0).covariance)
        drawn = dj.Gaussian(np.resize(variances, 12), np.arange(12) < d)
        for same in (data, drawn):
            alone = dj.learning_curve(same, "relu", d=d, **at)
            assert_allclose(
                [alone.test[0], alone.score[0]], [together.test[i], together.score[i]], 1e-9
            )
        signal = np.exp(-0.2) * variances
        assert_allclose(together.exact_test[i], np.mean(signal / (signal - np.expm1(-0.2))), 1e-10)


def test_a_finite_d_rounds_few_latents_and_refuses_what_a_simulation_would():
    at = dict(t=0.1, psi_n=4.0, psi_p=8.0, lam=1e-3)
    rounded = dj.learning_curve(dj.HiddenManifold([0.25, 1 / 3]), "relu", d=6, **at).test
    assert_allclose(rounded[0], rounded[1], rtol=1e-13)
    with pytest.raises(ValueError, match="d must be at least 5 for these data"):
        dj.learning_curve(dj.HiddenManifold(0.1), "relu", d=2, **at)
    with pytest.raises(ValueError, match="d must be 3 for these data"):
        dj.best_ridge(dj.Dataset(np.eye(3)), "relu", d=[3, 4], t=0.1, psi_n=1, psi_p=1)
    traced = jax.jit(lambda d: dj.learning_curve(dj.HiddenManifold(0.1), "relu", d=d, **at).status)
    assert traced(np.array([2.0, 5.0])).tolist() == [dj.Status.BAD_INPUT, dj.Status.OK]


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


def test_finite_size_theory_closes_most_of_the_gap_to_simulation_at_random_settings():
    rng, gaps = np.random.default_rng(0), []
    for row in references.read("finite_size"):
        at = {name: row[name] for name in ("t", "psi_n", "psi_p", "lam")}
        if row["data"] == "subspace":
            data, d = dj.Gaussian.subspace(row["parameter"]), np.array([row["d"], np.inf])
            gaps.append(
                dj.learning_curve(data, row["activation"], d=d, **at).test / row["test"] - 1
            )
    finite, limit = np.median(np.abs(gaps), axis=0)
    assert len(gaps) > 50 and finite < limit / 2

    at = log_uniform(rng, 12, {"t": (0.003, 1), "psi_n": (1, 10), "lam": (1e-4, 0.1)})
    data, at["psi_p"] = dj.HiddenManifold(rng.integers(8, 40, 12) / 40), rng.integers(1, 9, (3, 1))
    simulated = dj.simulate(data, "relu", d=40, key=0, seeds=6, tolerance=0.01, **at).mean.test
    finite, limit = (dj.learning_curve(data, "relu", d=d, **at).test for d in (40, math.inf))
    assert np.median(abs(finite / simulated - 1)) < np.median(abs(limit / simulated - 1)) / 2
