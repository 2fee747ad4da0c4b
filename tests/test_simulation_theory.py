"""The simulator and the theory check each other."""

import numpy as np
import pytest

import dsmjax as dj
from dsmjax.simulation.equivalence import gaussian_equivalence
from dsmjax.simulation.extrapolation import extrapolate
from dsmjax.simulation.simulate import Simulation, simulate


@pytest.mark.parametrize("fold", ["identity", dj.quadratic_fold(0.05)], ids=["linear", "folded"])
def test_extrapolation_meets_the_theory(fold):
    data = dj.HiddenManifold(0.5, fold)
    at = {"t": 0.1, "psi_n": 2.0, "psi_p": np.array([1.0, 4.0]), "lam": 1e-3}
    test_samples = 500 if data.is_folded else None
    runs = [
        simulate(data, "relu", d=d, key=0, seeds=seeds, test_samples=test_samples, **at)
        for d, seeds in ((32, 64), (64, 32), (128, 16))
    ]
    limit, theory = extrapolate(runs), dj.learning_curve(data, "relu", **at)
    assert (limit.value.score is None) == data.is_folded
    for name in ("test", "train"):
        value, error, exact = (getattr(x, name) for x in (limit.value, limit.error, theory))
        gaps = np.abs([getattr(run.mean, name) - exact for run in runs])
        assert (gaps[-1] < 0.6 * gaps[0]).all()
        assert (np.abs(value - exact) < 2 * error).all()
        assert (error < 0.05 * exact).all()


def test_the_peak_is_at_m_times_psi_n():
    m, psi_p = np.array([[1], [3]]), np.array([0.5, 1, 2, 3, 5])
    at = {"t": 0.2, "psi_n": 1.0, "psi_p": psi_p, "lam": 1e-3, "m": m}
    simulated = simulate(dj.Gaussian(), "erf", d=100, key=0, seeds=12, **at)
    theory = dj.learning_curve(dj.Gaussian(), "erf", **at)
    for curve in (simulated.mean.test, theory.test):
        assert psi_p[np.argmax(curve, axis=1)].tolist() == [1, 3]
    np.testing.assert_allclose(simulated.mean.test, theory.test, rtol=0.05)
    np.testing.assert_allclose(simulated.mean.train, theory.train, atol=0.005)


@pytest.mark.slow
def test_the_gap_from_gaussian_equivalence_falls_with_d():
    at = {"seeds": 6, "t": 0.1, "features": 64, "samples": 2048}

    def squared_gap(data, d):
        return gaussian_equivalence(data, "relu", d=d, key=0, **at).squared_gap.mean()

    folded = dj.HiddenManifold(0.5, dj.quadratic_fold(0.3))
    small, large = squared_gap(folded, 32), squared_gap(folded, 128)
    assert 1.5 < np.log(small / large) / np.log(4) < 2.5
    assert abs(squared_gap(dj.HiddenManifold(0.5), 32)) < 0.05 * small


def made_up(d, values, psi_p=1.0):
    sizes = np.array(d), np.array(round(psi_p * d)), None
    return Simulation(
        values, values, None, np.zeros(values.shape, np.int8), *sizes, {}, d, -values.ndim
    )


def test_the_error_bar_covers_the_limit():
    """On 2,000 made-up experiments, with known bias and noise."""
    rng = np.random.default_rng(0)

    def limit(bias):
        noise = {d: rng.normal(size=(30, 2000)) / d for d in (25, 50, 100, 200)}
        return extrapolate([made_up(d, 1 + bias(d) + noise[d]) for d in noise])

    quadratic = limit(lambda d: 3 / d - 40 / d**2)
    scores = (quadratic.value.test - 1) / quadratic.sampling_error.test
    assert abs(scores.mean()) < 0.1 and 0.95 < scores.std() < 1.07
    saturating = limit(lambda d: -20 / (d + 20))
    assert np.mean(np.abs(saturating.value.test - 1) < saturating.error.test) > 0.9
    assert "±" in repr(saturating)


@pytest.mark.parametrize(
    ("dimensions", "seeds", "psi_p", "message"),
    [
        ((10, 20), 2, 1, "three or more d"),
        ((10, 20, 20, 40), 2, 1, "all different"),
        ((10, 20, 40), 1, 1, "two seeds"),
        ((10, 20, 40), 2, 0.25, "p/d differs by 25%"),
    ],
)
def test_bad_extrapolations_are_refused(dimensions, seeds, psi_p, message):
    with pytest.raises(ValueError, match=message):
        extrapolate([made_up(d, np.ones(seeds), psi_p) for d in dimensions])
