import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import log_uniform

import dsmjax as dj
from dsmjax.numerics.solvers.box import minimise

OVER = {"lam": (1e-8, 10.0), "psi_p": (0.1, 1e3)}
GRID = {
    "lam": np.geomspace(*OVER["lam"], 100)[:, None, None],
    "psi_p": np.geomspace(*OVER["psi_p"], 100)[:, None],
}
SETTINGS = log_uniform(0, 6, {"psi_D": (0.02, 1), "t": (1e-3, 1), "psi_n": (0.3, 100)})
DATA, T, PSI_N = dj.HiddenManifold(SETTINGS["psi_D"]), SETTINGS["t"], SETTINGS["psi_n"]


def error(t, **at):
    score = dj.learning_curve(DATA, "relu", t=t, psi_n=PSI_N, **at).score
    return np.expm1(-2 * t) ** 2 * np.asarray(score)


def assert_beats(design, grid, attained):
    assert design.converged.all()
    assert (design.value <= grid.min((0, 1)) * (1 + 1e-10)).all()
    np.testing.assert_allclose(design.value, attained, rtol=1e-9)
    for name, chosen in design.parameters.items():
        assert ((OVER[name][0] <= chosen) & (chosen <= OVER[name][1])).all()
        assert (design.on_bound[name] == np.isin(chosen, OVER[name])).all()


def test_least_error_beats_a_dense_grid():
    design = dj.best_design(DATA, "relu", over=OVER, t=T, psi_n=PSI_N)
    assert_beats(design, error(T, **GRID), error(T, **design.parameters))
    assert design.evaluations.max() < 100**2 / 25


def test_least_error_at_the_worst_of_several_times_beats_a_dense_grid():
    def worst(**at):
        return np.max([error(np.full(6, t), **at) for t in times], axis=0)

    times = [0.003, 0.03, 0.3]
    design = dj.best_design(DATA, "relu", over=OVER, times=times, psi_n=PSI_N)
    assert_beats(design, worst(**GRID), worst(**design.parameters))


@pytest.mark.slow
def test_fewest_samples_beats_a_dense_grid():
    at = {"t": T, "eps": error(T, **GRID).min((0, 1))}
    design = dj.best_design(DATA, "relu", over=OVER, **at)
    attained = dj.sample_complexity(DATA, "relu", **at, **design.parameters).psi_n
    assert_beats(design, dj.sample_complexity(DATA, "relu", **at, **GRID).psi_n, attained)
    assert design.evaluations.max() < 100**2 / 25

    # So coarse a survey finds designs for which no ψn is enough, and the floor leads the way.
    blind = dj.best_design(DATA, "relu", over=OVER, **at, samples=1, starts=1)
    assert np.isfinite(blind.value).all()

    hopeless = dj.best_design(dj.HiddenManifold(0.3), "relu", over=OVER, t=0.1, eps=1e-9)
    assert hopeless.value == np.inf
    assert hopeless.parameters["psi_p"] == 1e3


@pytest.mark.slow
def test_an_activations_parameters():
    def mixture(weights):
        return dj.hermite(jnp.concatenate([jnp.array([0.0, 1.0]), weights]))

    def test_error(weights):
        return dj.learning_curve(data, mixture(weights), **at).test

    # Without a ridge, some nonlinearity regularises the fit.
    data, at = dj.Gaussian(), {"t": 0.3, "psi_n": 0.8, "psi_p": 3.0, "lam": 1e-6, "m": 2.0}
    design = dj.best_design(data, mixture, over={"weights": ([0.01, 0.01], 2.0)}, **at)
    grid = np.stack(np.meshgrid(*[np.linspace(0.01, 2, 40)] * 2), -1).reshape(-1, 2)
    tests = jax.jit(jax.vmap(test_error))(np.vstack([design.parameters["weights"], grid]))
    assert design.converged
    assert tests[0] <= tests[1:].min() * (1 + 1e-12)


def test_the_box_search_finds_the_deeper_valley_and_says_when_it_has_not_converged():
    def two_valleys(x):
        wide, narrow = jnp.sum((x - 0.3) ** 2), 4 * jnp.abs(x - 0.8).sum() - 0.2
        return jnp.minimum(wide, narrow)

    found = minimise(jax.jit(jax.value_and_grad(two_valleys)), 2, samples=256, starts=4)
    assert found.converged
    np.testing.assert_allclose(found.x, 0.8, atol=1e-6)

    cliff = minimise(lambda x: (x[0] + (x[0] < 0.4), np.ones(1)), 1, samples=8, starts=1)
    assert not cliff.converged
    assert cliff.x[0] == pytest.approx(0.4)
    assert not minimise(lambda x: (np.nan, x), 1, samples=8, starts=2).converged


def test_the_box_search_converges_where_a_kink_meets_a_face():
    def kink(x):  # One side pulls into the box, and the other pushes out of it harder.
        return jnp.maximum(x[0] - 0.4 - x[1], 0.4 - x[0] + 3 * x[1])

    found = minimise(jax.jit(jax.value_and_grad(kink)), 2, samples=16, starts=2)
    assert found.converged and found.x[1] == 0
    assert found.x[0] == pytest.approx(0.4, abs=1e-9)


def test_the_box_search_finds_a_pit_on_the_face_that_it_ends_on():
    def pit(x):
        return (x[0] - 0.3) ** 2 + x[1] - (abs(x[0] - 0.7) < 0.03) * (x[1] < 1e-3)

    found = minimise(jax.jit(jax.value_and_grad(pit)), 2, samples=64, starts=4)
    np.testing.assert_allclose(found.x, [0.67, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"over": {}}, "at least one name"),
        ({"over": {"lam": 1.0}}, r"must be \(low, high\)"),
        ({"over": {"lam": (1, 0.1)}}, "low ≤ high"),
        ({"over": {"lam": (0, 1)}}, "two positive numbers"),
        ({"over": {"lam": (0.1, 1), "gain": (0, 1)}}, "does not take gain"),
        ({"lam": 0.1}, "give lam either"),
        ({"psi_p": None}, "give psi_p either"),
        ({"eps": 0.1}, "either eps"),
        ({"stable": True}, "needs eps"),
        ({"starts": 0}, "starts must be at least 1"),
        ({"samples": 10**12}, "the most is 100,000"),
    ],
)
def test_bad_design_input(change, message):
    good = {"over": {"lam": (0.1, 1)}, "t": 0.1, "psi_n": 2.0, "psi_p": 3.0}
    with pytest.raises(ValueError, match=message):
        dj.best_design(dj.Gaussian(), "relu", **good | change)


def test_the_design_search_refuses_to_be_traced():
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda t: dj.best_design(DATA, "relu", over=OVER, t=t, psi_n=1.0))(0.1)


def test_best_ridge_beats_a_dense_grid():
    at = log_uniform(1, 500) | log_uniform(2, 500, {"m": (1, 100)})
    del at["lam"]
    at["psi_p"][:100] = (at["m"] * at["psi_n"])[:100]
    at["m"][-200:] = np.inf
    data = dj.HiddenManifold(at.pop("psi_D"))
    for activation in ("relu", "identity"):
        best = dj.best_ridge(data, activation, **at)
        lam = np.vstack([best.lam, np.geomspace(1e-14, 1e18, 1200)[:, None] + np.zeros(500)])
        curve = dj.learning_curve(data, activation, lam=lam, **at)
        np.testing.assert_allclose(best.test, curve.test[0], rtol=1e-11)
        np.testing.assert_allclose(best.score, curve.score[0], rtol=1e-9, atol=1e-8)
        assert (best.test <= curve.test[1:].min(0) * (1 + 1e-11)).all()
        assert (best.on_bound == (best.lam == 0)).all() and (best.lam > 100).mean() > 0.1

        bounded = dj.best_ridge(data, activation, **at, lam_min=1e-6, lam_max=1.0)
        inside = np.where((lam >= 1e-6) & (lam <= 1), curve.test, np.inf)
        assert (bounded.test <= inside.min(0) * (1 + 1e-11)).all()
        assert (bounded.on_bound == np.isin(bounded.lam, [1e-6, 1])).all()
        assert 0.1 < bounded.on_bound.mean() < 0.9


def test_the_best_ridge_grows_with_the_features_past_any_fixed_bound():
    at = {"t": 0.01, "psi_n": 10, "psi_p": np.full(500, 1e5), "m": np.full(500, np.inf)}
    best = dj.best_ridge(dj.HiddenManifold(1.0), "relu", **at)
    scan = dj.learning_curve(dj.HiddenManifold(1.0), "relu", **at, lam=np.geomspace(100, 1e6, 500))
    assert best.lam[0] > 100 and 0 <= scan.score.min() - best.score[0] < 1e-3 * best.score[0]
    isotropic = dj.best_ridge(dj.Gaussian(), "relu", t=0.01, psi_n=10, psi_p=1e5)
    assert isotropic.score == pytest.approx(0.0552, abs=5e-5)


@pytest.mark.slow
def test_best_ridge_follows_the_slope_where_rounding_flattens_the_error():
    at = {"t": 1e-3, "psi_n": np.geomspace(1e3, 1e5, 9), "psi_p": 0.01}
    best = dj.best_ridge(dj.HiddenManifold(0.3), "relu", **at)
    # With so many samples the best ridge falls as 1/ψn. Its values are from a root of the slope.
    np.testing.assert_allclose(best.lam[-4:], [1.57e-6, 8.8e-7, 5.0e-7, 2.8e-7], rtol=0.02)
    assert not best.on_bound.any()
    assert (dj.best_ridge(dj.HiddenManifold(0.3), "abs", **at).lam == 0).all()


@pytest.mark.slow
def test_best_ridge_under_vmap_and_grad():
    def best(psi_n, lam_max):
        at = {"t": 0.1, "psi_p": 8.0, "lam_min": 1e-6, "lam_max": lam_max}
        with_a_bad_one = psi_n + np.array([0, np.nan])
        found = dj.best_ridge(dj.Gaussian([3.0, 1.0]), "tanh", psi_n=with_a_bad_one, **at)
        found = jax.tree.map(lambda x: x[0], found)
        return jnp.stack([found.lam, found.test]), found

    psi_n = np.array([3, 3 - 1e-4, 3 + 1e-4, 3, 3, -1])
    lam_max = np.array([10, 10, 10, 1e-3, 1e-9, 10])
    slopes = jax.jit(jax.vmap(jax.jacrev(best, (0, 1), has_aux=True)))
    (by_psi_n, by_lam_max), found = slopes(psi_n, lam_max)
    values = np.stack([found.lam, found.test], 1)
    np.testing.assert_allclose(by_psi_n[0], (values[2] - values[1]) / 2e-4, rtol=1e-5)
    assert by_lam_max[[0, 3], 0].tolist() == [0, 1]
    assert found.status.tolist() == [0] * 4 + [dj.Status.BAD_INPUT] * 2


def test_best_ridge_refuses_reversed_bounds():
    with pytest.raises(ValueError, match="lam_min must not exceed lam_max, got 1000 and 100"):
        dj.best_ridge(DATA, "relu", t=0.1, psi_n=1.0, psi_p=1.0, lam_min=1e3, lam_max=100)
