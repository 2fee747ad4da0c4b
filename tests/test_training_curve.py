import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import SUPPORTED, compilations, log_uniform

import dsmjax as dj
from dsmjax.numerics.quadrature.talbot import NODES, step_weights
from dsmjax.theory.training import continuation

# Most tests use arrays of one length and spectra of one size, to share compiled code.
COUNT = 400
RANGES = SUPPORTED | {"tau": (1e-3, 1e12)}


def listed(eigenvalues, weights=(1, 1, 1, 1)):
    return dj.Gaussian(
        *(jnp.pad(jnp.array(x, float), (0, 49 - len(x))) for x in (eigenvalues, weights))
    )


SPIKED = listed([3.4, 0.2, 0.2, 0.2])
HARD = listed([1, 1e-3, 1e-12, 0])


def filled(**numbers):
    return {name: np.resize(np.asarray(x, float), COUNT) for name, x in numbers.items()}


def hard_points(seed):
    """Random points, many at λ = 0, at ψn = ∞ or on an interpolation threshold."""
    at = log_uniform(seed, COUNT, RANGES)
    at["lam"][::3] = 0
    at["psi_p"][::5], at["psi_p"][1::20] = at["psi_n"][::5], 1
    at["psi_n"][2::20] = np.inf
    return at


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize(("stretch", "error"), [(1, 3e-12), (0.45, 1e-8), (1.25, 1e-8)])
def test_the_contour_reproduces_the_filter_of_gradient_flow(stretch, error):
    x = np.geomspace(1e-8, 1e12, 400)[None]
    mixture = 2 * (np.asarray(step_weights(np.array([stretch]))) / (NODES[:, None] + x)).real
    np.testing.assert_allclose(mixture.sum(0), -np.expm1(-stretch * x[0]) / x[0], rtol=error)


@pytest.mark.parametrize(
    ("kind", "activation"), [("listed", "relu"), ("manifold", "sign"), ("manifold", "identity")]
)
def test_training_runs_from_zero_weights_to_the_ridge_fit_everywhere(kind, activation):
    at = hard_points(1)
    psi_D, tau = at.pop("psi_D"), at.pop("tau")
    data = HARD if kind == "listed" else dj.HiddenManifold(psi_D)
    start, early, late, end = (
        dj.training_curve(data, activation, tau=x * tau, **at) for x in (0, 1, 3, np.inf)
    )
    fit = dj.learning_curve(data, activation, **at)
    assert_close([start.test, start.train], 1)
    assert_close([end.test, end.train], [fit.test, fit.train])
    assert_close(end.exact_test, fit.exact_test)
    # Gradient flow never raises the train error, and nothing beats the exact score.
    assert (np.diff([start.train, early.train, late.train, end.train], axis=0) <= 1e-12).all()
    assert (early.test >= early.exact_test - 1e-12).all()


def test_noise_draws_and_a_finite_d_end_at_the_ridge_fit():
    at = log_uniform(3, COUNT, SUPPORTED | {"m": (1, 1e3), "d": (20, 1e4)})
    del at["psi_D"]
    data, at["m"][::4] = dj.Gaussian([3.0, 1.0]), 1
    fit, end = dj.learning_curve(data, "erf", **at), dj.training_curve(data, "erf", **at, tau=1e14)
    assert_close([end.test, end.train, end.variance], [fit.test, fit.train, fit.variance])


def test_the_manifold_matches_its_own_spectrum_listed():
    at = filled(t=0.02, psi_n=3, psi_p=9, lam=1e-3, tau=np.geomspace(0.01, 1e4, COUNT))
    manifold = dj.HiddenManifold(np.full(COUNT, 0.3), fold="relu")
    values, weights = manifold.spectrum._replace(psi_D=0.3).nodes(48)
    expected = dj.training_curve(listed(values[:, 0], weights[:, 0]), "relu", **at)
    curve = dj.training_curve(manifold, "relu", **at, score=False)
    assert_close([curve.test, curve.train], [expected.test, expected.train])


def test_an_even_activation_learns_nothing_and_a_raw_one_rescales_time():
    at = filled(t=0.1, psi_n=2, psi_p=5, lam=0.01, tau=np.geomspace(0.01, 1e4, COUNT))
    assert_close(dj.training_curve(SPIKED, "abs", **at).test, 1)
    variance = 0.5 - 0.5 / np.pi
    raw = dj.training_curve(SPIKED, dj.nonlinearity("relu", raw_scale=True), **at)
    scaled = at | {"lam": at["lam"] / variance, "tau": at["tau"] * variance}
    assert_close(raw.test, dj.training_curve(SPIKED, "relu", **scaled).test)


def test_agrees_with_simulation():
    data, tau = dj.HiddenManifold(0.5), np.array([0.1, 1, 10, 100, 1e4])
    at = {"t": 0.1, "psi_n": 1.5, "psi_p": 3.0, "lam": 0.01}
    # The gap falls as 4/d.
    simulated = dj.simulate(data, "erf", d=400, key=0, seeds=2, tau=tau, **at).mean
    curve = dj.training_curve(
        dj.HiddenManifold(np.full(COUNT, 0.5)), "erf", **filled(**at, tau=tau)
    )
    np.testing.assert_allclose(curve.test[:5], simulated.test, rtol=0.02)
    np.testing.assert_allclose(curve.train[:5], simulated.train, rtol=0.02)
    assert np.ptp(curve.test) > 0.15


def test_gradients_match_differences_and_ignore_a_bad_point():
    at = filled(t=0.1, psi_n=2, psi_p=5, lam=0.01, tau=[3.0, 0, np.inf, 40])
    eigenvalues = np.array([3.4, 0.3, 0.2, 0.1])

    def total(at, eigenvalues):
        curve = dj.training_curve(listed(eigenvalues), "tanh", **at)
        return (curve.test + curve.train)[:4].sum(), curve.status

    bad = at | {"tau": np.where(np.arange(COUNT) == 5, -1, at["tau"])}
    (slopes, by_spectrum), status = jax.jit(jax.grad(total, (0, 1), has_aux=True))(bad, eigenvalues)
    assert np.flatnonzero(status).tolist() == [5] and status[5] == dj.Status.BAD_INPUT
    for name in at:
        moved = [total(at | {name: at[name] * (1 + x)}, eigenvalues)[0] for x in (1e-5, -1e-5)]
        by_log = slopes[name][:4] @ np.nan_to_num(at[name][:4], posinf=0)
        np.testing.assert_allclose(by_log, (moved[0] - moved[1]) / 2e-5, rtol=1e-5)
    moved = [total(at, eigenvalues + [0, x, 0, 0])[0] for x in (1e-5, -1e-5)]
    np.testing.assert_allclose(by_spectrum[1], (moved[0] - moved[1]) / 2e-5, rtol=1e-5)
    # Both errors leave τ = 0 with the slope −2hμ²ψp.
    first = -4 * -np.expm1(-0.2) * dj.nonlinearity("tanh").hermite[1] ** 2 * 5
    assert_close(slopes["tau"][1:3], [first, 0])


def test_a_repeated_call_compiles_nothing_and_vmap_agrees():
    at = filled(t=0.1, psi_n=2, psi_p=5, lam=0.01, tau=[0.5, 8])
    curve = dj.training_curve(SPIKED, "tanh", **at)
    with compilations() as events:
        dj.training_curve(SPIKED, "relu", **at | {"tau": 2 * at["tau"]})
    assert not events
    mapped = jax.vmap(lambda at: dj.training_curve(SPIKED, "tanh", **at))(at)
    assert_close(mapped.score, curve.score)
    with pytest.raises(ValueError, match=r"tau must be in \[0, inf\], got -1"):
        dj.training_curve(SPIKED, "tanh", **at | {"tau": -1.0})


@pytest.mark.parametrize(
    ("y", "omega", "is_physical"),
    [
        (1 + 0.1j, 1 + 1j, True),
        (1 - 0.1j, 1 + 1j, False),
        (1, 1 - 1e-9j, False),
        (1, 1j - 1, False),
    ],
)
def test_a_root_outside_the_sector_is_refused(y, omega, is_physical):
    assert continuation._is_physical((y, omega), 1j) == is_physical


@jax.jit
def best_and_slope(data, at):
    def best(scale):
        result = dj.best_stopping_time(data, "relu", **at | {"psi_p": scale * at["psi_p"]})
        return result.tau, result

    _, slope, result = jax.jvp(best, (1.0,), (1.0,), has_aux=True)
    return result, slope


@pytest.mark.slow
def test_no_time_beats_the_best_stopping_time():
    at = hard_points(2)
    del at["tau"], at["psi_D"]
    best = best_and_slope(HARD, at)[0]
    assert best.ok.all() and 0.1 < np.isinf(best.tau).mean() < 0.9

    def curve(tau):
        return dj.training_curve(HARD, "relu", **at, tau=np.broadcast_to(tau, COUNT))

    assert_close([best.test, best.train], [curve(best.tau).test, curve(best.tau).train])
    others = [0.999 * best.tau, 1.001 * best.tau, np.inf, *np.geomspace(1e-8, 1e13, 40)]
    assert (best.test <= np.min([curve(tau).test for tau in others], axis=0) + 2e-11).all()


@pytest.mark.slow
def test_the_best_stopping_time_is_differentiable():
    at = filled(t=0.01, psi_n=np.geomspace(2, 20, COUNT), psi_p=64, lam=1e-4)
    best, slope = best_and_slope(SPIKED, at)
    above, below = (best_and_slope(SPIKED, at | filled(psi_p=64 * x))[0] for x in (1.0001, 0.9999))
    assert np.isfinite(best.tau).all()
    np.testing.assert_allclose(slope, (above.tau - below.tau) / 2e-4, rtol=1e-4)
