import jax
import numpy as np
import pytest
from scipy.integrate import simpson
from support import log_uniform

import dsmjax as dj


def path_divergence(c, shrinkage, t_min, t_max, steps):
    """KL between two Gaussian paths of one coordinate, from their joint covariances.

    One is the forward process from N(0, c). The other runs Euler steps backwards from N(0, 1)
    with the score −x/(variance + shrinkage).
    """
    t, dt = np.linspace(t_max, t_min, steps + 1), (t_max - t_min) / steps
    variance = 1 + (c - 1) * np.exp(-2 * t)
    index = np.arange(steps + 1)
    true = variance[np.maximum.outer(index, index)] * np.exp(-abs(np.subtract.outer(t, t)))
    gain = 1 + dt * (1 - 2 / (variance[:-1] + shrinkage))
    whiten = (np.eye(steps + 1) - np.diag(gain, -1)) / np.sqrt([1, *[2 * dt] * steps])[:, None]
    ratio = whiten @ true @ whiten.T
    return (np.trace(ratio) - len(t) - np.linalg.slogdet(ratio)[1]) / 2


def test_the_constant_against_the_divergence_of_whole_paths():
    # Many linear features and infinite data learn the score −x/(variance + λ/ψp).
    eigenvalues, span = np.array([1.8, 0.2]), {"t_min": 0.05, "t_max": 2.0}
    found = dj.kl_bound(
        dj.Gaussian(eigenvalues), "identity", psi_n=np.inf, psi_p=1e7, lam=5e6, **span
    )
    coarse, fine = (
        np.mean([path_divergence(c, 0.5, **span, steps=steps) for c in eigenvalues])
        for steps in (300, 600)
    )
    variance = 1 + (eigenvalues - 1) * np.exp(-2 * span["t_max"])
    at_start = np.mean(variance - 1 - np.log(variance)) / 2
    assert found.integral == pytest.approx(2 * fine - coarse - at_start, rel=2e-4)
    assert at_start < found.start
    assert found.bound == found.integral + found.start


def test_a_dataset_has_no_bound_but_its_gaussian_stand_in_has():
    data = dj.Dataset(np.random.default_rng(0).choice([-1, 1], (300, 2)))
    at = {"t_min": 0.01, "t_max": 3.0, "psi_n": 1000, "psi_p": 100, "lam": 1e-4}
    with pytest.raises(ValueError, match=r"Gaussian\(data.eigenvalues\)"):
        dj.kl_bound(data, "identity", **at)
    assert dj.kl_bound(dj.Gaussian(data.eigenvalues), "identity", **at).ok


def test_a_model_that_learns_nothing():
    # Even features are blind to the score, whose mean square is 1 on isotropic data.
    t_max = np.array([1e-3, 0.5, 30.0])
    found = dj.kl_bound(dj.Gaussian(), "abs", t_min=1e-3, t_max=t_max, psi_n=2, psi_p=3, lam=0.1)
    np.testing.assert_allclose(found.integral, t_max - 1e-3, rtol=1e-11)
    np.testing.assert_allclose(found.start, -np.log1p(-np.exp(-2 * t_max)) / 2, rtol=1e-11)


@pytest.mark.parametrize(
    ("data", "more"),
    [
        (dj.HiddenManifold([0.1, 0.7], dj.quadratic_fold(0.05)), {}),
        (dj.Gaussian([3.0, 1.1, 0.2]), {"m": 3.0, "d": [20, 200]}),
    ],
)
def test_against_simpsons_rule(data, more):
    at = {"psi_n": 30.0, "psi_p": 20.0, "lam": 1e-3} | more
    t = np.geomspace(1e-2, 3, 201)[:, None]
    expected = simpson(
        t * dj.learning_curve(data, "relu", t=t, **at).score, np.log(t[:, 0]), axis=0
    )
    found = dj.kl_bound(data, "relu", t_min=1e-2, t_max=3.0, **at)
    np.testing.assert_allclose(found.integral, expected, rtol=1e-7)


def test_the_default_nodes_suffice_and_too_few_are_flagged():
    at = log_uniform(0, 300) | {"t_min": 1e-6, "t_max": 10.0}
    del at["t"]
    data = dj.HiddenManifold(at.pop("psi_D"))
    default, few = (dj.kl_bound(data, "relu", **at, nodes=nodes) for nodes in (128, 40))
    assert default.ok.all()
    assert 0 < (few.status == dj.Status.NOT_CONVERGED).sum() < 300
    np.testing.assert_allclose(few.integral[few.ok], default.integral[few.ok], rtol=1e-7)


@pytest.mark.slow
def test_gradients_beside_a_bad_point():
    def first(t_max, psi_n):
        at = {"t_min": np.array([0.01, 5.0, 0.01]), "psi_p": 4.0, "lam": 1e-3}
        found = dj.kl_bound(dj.HiddenManifold(0.3), "relu", t_max=t_max, psi_n=psi_n * signs, **at)
        return found.integral[0], found

    signs = np.array([1, 1, -1])
    slopes = jax.jit(jax.grad(first, (0, 1), has_aux=True))
    (by_t_max, by_psi_n), found = slopes(2.0, 9.0)
    assert found.status.tolist() == [0, dj.Status.BAD_INPUT, dj.Status.BAD_INPUT]
    at_end = dj.learning_curve(dj.HiddenManifold(0.3), "relu", t=2, psi_n=9, psi_p=4, lam=1e-3)
    assert by_t_max == pytest.approx(float(at_end.score), rel=1e-8)
    less, more = (float(slopes(2.0, 9 + step)[1].integral[0]) for step in (-1e-4, 1e-4))
    assert by_psi_n == pytest.approx((more - less) / 2e-4, rel=1e-7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t_min": 0.0}, "t_min must be in"),
        ({"t_max": np.inf}, "t_max must be in"),
        ({"t_min": 2.0}, "t_min must not exceed t_max"),
        ({"nodes": 3}, "nodes must be at least 8"),
        ({"nodes": 10**6}, "nodes must be at most"),
    ],
)
def test_bad_input(change, message):
    good = {"t_min": 0.1, "t_max": 1.0, "psi_n": 1.0, "psi_p": 1.0, "lam": 0.1}
    with pytest.raises(ValueError, match=message):
        dj.kl_bound(dj.Gaussian(), "relu", **good | change)
