"""`simulate` against plain linear algebra, and its promises on seeds, failures and memory."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from support import log_uniform

import dsmjax as dj
from dsmjax.execution import progress
from dsmjax.generation.network import ScoreNetwork
from dsmjax.simulation import jobs
from dsmjax.simulation.draws import draw
from dsmjax.simulation.planning import plan
from dsmjax.simulation.planning.memory import bytes_per_seed
from dsmjax.simulation.planning.request import make_request
from dsmjax.simulation.simulate import check_simulation, simulate
from dsmjax.simulation.spectrum import simulate_spectrum

DATA = dj.HiddenManifold(0.5)
AT = {"d": 16, "seeds": 3, "t": 0.1, "psi_n": 2.0, "psi_p": 3.0, "lam": 1e-3}
LARGE = {"d": 64, "seeds": 1, "psi_p": 10.0, "t": 0.01, "lam": 1e-4}


def run(data=DATA, activation="relu", **changes):
    return simulate(data, activation, **{"key": 7} | AT | changes)


def errors(result):
    return np.array([result.test, result.train, result.score])


def linear_model(train, test_moment, covariance, p, t, lam, tau=math.inf, seed=0):
    """With the identity as activation, U = W·E[x_t x_tᵀ]·Wᵀ/d and V = √h·W/√d."""
    d, a2, h = len(covariance), math.exp(-2 * t), -math.expm1(-2 * t)
    W = np.asarray(ScoreNetwork.random("identity", d=d, p=p, t=t, key=7, seed=seed).W) / d**0.5
    U, test_U = (W @ (a2 * S + h * np.eye(d)) @ W.T for S in (second_moment(train), test_moment))
    V, shifted = h**0.5 * W, U + lam * np.eye(p)
    B = np.linalg.solve(shifted, V)
    if tau < math.inf:
        B -= scipy.linalg.expm(-tau * shifted) @ B
    test, train = (1 + np.trace(B.T @ (M @ B - 2 * V)) / d for M in (test_U, U))
    exact = 1 - h * np.trace(np.linalg.inv(a2 * covariance + h * np.eye(d))) / d
    return test, train, (test - exact) / h


def second_moment(x):
    return np.asarray(x).T @ np.asarray(x) / len(x)


def test_any_broadcast_matches_the_linear_model():
    psi_D, t = np.array([0.25, 0.5]).reshape(2, 1, 1), np.array([0.02, 0.5]).reshape(2, 1, 1)
    psi_n, lam = np.array([[0.5], [2.0]]), np.array([1e-2, 1e-4, 1e-2])
    psi_p = np.array([2.0, 0.5, 0.25])
    result = run(dj.HiddenManifold(psi_D), "identity", t=t, psi_n=psi_n, psi_p=psi_p, lam=lam)
    assert result.test.shape == result.status.shape == (3, 2, 2, 3)
    assert result.ok.all() and result.d == 16
    for i, j, k in np.ndindex(2, 2, 3):
        n, p, D = (int(sizes[i, j, k]) for sizes in (result.n, result.p, result.D))
        assert (n, p, D) == (16 * psi_n[j, 0], 16 * psi_p[k], 16 * psi_D.flat[i])
        data = draw(dj.HiddenManifold(psi_D.flat[i]), d=16, key=7, seed=2)
        C = np.asarray(data.covariance)
        expected = linear_model(data.samples(n), C, C, p, t.flat[i], lam[k], seed=2)
        np.testing.assert_allclose(errors(result)[:, 2, i, j, k], expected, rtol=1e-8)
    np.testing.assert_allclose(result.mean.test, np.mean(result.test, axis=0))
    np.testing.assert_allclose(result.stderr.score, np.std(result.score, 0, ddof=1) / 3**0.5)
    assert "seeds: 3" in repr(result)


def test_gradient_flow_on_a_dataset_matches_the_linear_model():
    data = dj.Dataset(np.random.default_rng(0).exponential(size=(100, 3, 4)))
    tau, psi_p = np.array([0, 1e-9, 0.7, 30, math.inf]), np.array([[0.5], [2]])
    result = run(data, "identity", d=None, tau=tau, psi_p=psi_p)
    assert result.d == 12 and result.D is None
    rows, C = draw(data, key=7), second_moment(data.rows)
    held_out = second_moment(rows.held_out(20))
    for i, j in np.ndindex(2, 5):
        p = int(result.p[i, j])
        expected = linear_model(rows.samples(24), held_out, C, p, 0.1, 1e-3, tau[j])
        np.testing.assert_allclose(errors(result)[:, 0, i, j], expected, rtol=1e-9)


def test_spectrum_matches_the_linear_model():
    data = dj.Gaussian.power_law(1.0, 16)
    at = {name: value for name, value in AT.items() if name != "lam"}
    result = simulate_spectrum(data, "identity", key=7, **at)
    x = draw(data, d=16, key=7, seed=1).samples(32)
    W = np.asarray(ScoreNetwork.random("identity", d=16, p=48, t=0.1, key=7, seed=1).W) / 4
    U = W @ (math.exp(-0.2) * second_moment(x) - math.expm1(-0.2) * np.eye(16)) @ W.T
    np.testing.assert_allclose(result.eigenvalues[1], np.linalg.eigvalsh(U), atol=1e-12)
    with pytest.raises(ValueError, match="one number"):
        simulate_spectrum(data, "identity", key=7, **at | {"t": [0.1, 0.2]})


@pytest.mark.parametrize("m", [math.inf, 2])
def test_a_seed_does_not_depend_on_the_rest_of_the_call(m):
    """The other points need several tiles and several chunks of samples."""
    alone = run(m=m)
    others = {"psi_p": np.array([[0.5], [3], [17]]), "psi_n": np.array([2, 260]), "m": m}
    crowded = run(seeds=[2, 0], batch_size=2, **others)
    np.testing.assert_allclose(errors(crowded)[:, :, 1, 0], errors(alone)[:, [2, 0]], 1e-10)
    assert len(set(alone.test.tolist())) == 3
    assert not np.isin(run(m=m, key=8).test, alone.test).any()


@pytest.mark.parametrize("case", ["plain", pytest.param("transformed", marks=pytest.mark.slow)])
def test_seeds_run_on_the_callers_devices_with_the_same_result(case):
    script = Path(__file__).with_name("on_four_devices.py")
    arguments = map(json.dumps, (AT, run().test.tolist(), case))
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, script, *arguments], env=environment, check=True)


def test_a_curve_in_lam_matches_single_fits():
    lams = np.geomspace(1e-6, 1, 20)
    curve = errors(run(lam=lams))
    for k in (0, 11, 19):
        np.testing.assert_allclose(curve[..., k], errors(run(lam=lams[k])), rtol=1e-9)


def test_a_repeated_call_is_not_traced_again():
    run()
    compiled = jobs._run_seeds._cache_size()
    run(dj.HiddenManifold(0.25), key=1, t=np.array([0.11, 0.12]), lam=0.5)
    assert jobs._run_seeds._cache_size() == compiled


@pytest.mark.slow
def test_a_table_agrees_with_the_closed_form():
    by_table = run(activation=lambda x: jnp.maximum(x, 0), **LARGE)
    np.testing.assert_allclose(errors(by_table), errors(run(**LARGE)), rtol=1e-5)


def test_held_out_samples_agree_with_the_closed_form():
    sampled, exact = run(test_samples=10_000), run()
    np.testing.assert_allclose(sampled.train, exact.train, rtol=1e-12)
    np.testing.assert_allclose(sampled.test, exact.test, rtol=0.015)


def test_a_raw_scale_rescales_the_ridge():
    raw = run(activation=dj.nonlinearity("relu", raw_scale=True))
    np.testing.assert_allclose(errors(raw), errors(run(lam=1e-3 / (0.5 - 0.5 / math.pi))), 1e-10)


def spy_on_calls(monkeypatch):
    """A list that gains the static and the other arguments of each compiled call."""
    calls, jitted = [], jobs._run_seeds
    monkeypatch.setattr(jobs, "_run_seeds", lambda *x: calls.append(x) or jitted(*x))
    return calls


def test_float32_is_kept_only_where_it_changes_nothing_that_matters(monkeypatch):
    """At the second point one sample leaves U nearly singular."""
    at = LARGE | {"psi_n": np.array([2, 1 / 64]), "lam": np.array([1e-4, 1e-9])}
    calls = spy_on_calls(monkeypatch)
    default = errors(run(**at))
    assert [(int(x[4].n), x[1].terms.noise_dtype.itemsize) for x in calls] == [
        (1, 4),
        (1, 8),
        (128, 4),
    ]
    monkeypatch.setattr(plan, "_FEWEST_ROUNDED", math.inf)
    double = errors(run(**at))
    assert np.isfinite(double).all()
    np.testing.assert_array_equal(default[..., 1], double[..., 1])
    assert 1e-12 < np.abs(default[..., 0] / double[..., 0] - 1).max() < 1e-6
    np.testing.assert_allclose(errors(run(dtype="float32", **LARGE)), double[..., 0], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["relu", "sign", "identity", "tanh"])
def test_float32_terms_stay_within_the_tolerance_at_random_points(activation, monkeypatch):
    ranges = {"t": (1e-6, 10), "psi_n": (0.02, 10), "lam": (1e-10, 1), "psi_D": (0.05, 1)}
    points = log_uniform(0, 24, ranges)
    data, at = dj.HiddenManifold(points.pop("psi_D")), LARGE | points
    default = errors(run(data, activation, **at))
    monkeypatch.setattr(plan, "_FEWEST_ROUNDED", math.inf)
    double = errors(run(data, activation, **at))
    assert np.isfinite(double).mean() > 0.8 and (default != double).mean() > 0.2
    np.testing.assert_allclose(default, double, rtol=5e-5)


@pytest.mark.slow
def test_derivatives_match_differences_and_ignore_a_bad_point():
    def tests(t, lam, slope):
        at = {"d": 40, "seeds": 1, "psi_n": 0.5, "psi_p": np.array([0.5, 1]), "tolerance": 1e-6}
        return run(activation=dj.leaky_relu(slope), t=t, lam=lam[:, None], **at)

    @jax.jit
    def slopes(t, lam, slope):
        def first(*numbers):
            result = tests(*numbers)
            return result.test[0, 0].sum(), result

        return jax.value_and_grad(first, (0, 1, 2), has_aux=True)(t, lam, slope)

    point = np.array([0.1, 0.01, 0.2])

    def at(t, lam, slope):
        return slopes(t, np.array([lam, -1.0]), slope)

    (_, result), (by_t, by_lam, by_slope) = at(*point)
    assert result.status[0].tolist() == [[0, 0], [dj.Status.BAD_INPUT] * 2]
    assert np.isnan(result.test[0, 1]).all()
    expected = [(at(*point + e)[0][0] - at(*point - e)[0][0]) / 2e-6 for e in 1e-6 * np.eye(3)]
    np.testing.assert_allclose([by_t, by_lam[0], by_slope], expected, rtol=1e-6)


def test_gradient_flow_is_differentiable_under_vmap():
    def test(numbers):
        at = {"seeds": 1, "psi_p": np.array([1, 3]), "m": 1, "lam": 0.0}
        return run(t=numbers[0], tau=numbers[1], **at).test.sum()

    points = np.array([0.3, 2.0])[None] + 1e-6 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(test)))(points)
    np.testing.assert_allclose(slopes[0], (values[::2] - values[1::2]) / 2e-6, rtol=1e-4)


@pytest.mark.parametrize("tau", [None, np.array([[math.inf], [1.0]])])
def test_a_singular_size_is_flagged_and_spares_the_smaller(tau):
    result = run(m=1, lam=0.0, psi_p=np.array([1, 31 / 16, 33 / 16, 3]), tau=tau)
    status, test = (np.asarray(x).reshape(3, -1, 4) for x in (result.status, result.test))
    assert (status[:, 0] == [0, 0, dj.Status.SINGULAR, dj.Status.SINGULAR]).all()
    assert (status[:, 1:] == 0).all()
    assert (np.isnan(test) == (status != 0)).all()
    np.testing.assert_allclose(test[:, 0, 0], run(m=1, lam=0.0, psi_p=1).test, rtol=1e-10)


def test_a_long_run_in_several_calls_equals_one_call(monkeypatch):
    whole = run(t=np.array([0.1, 0.3]), seeds=5)
    calls = spy_on_calls(monkeypatch)
    monkeypatch.setattr(jobs, "_MOST_OPERATIONS", 1)
    in_parts = run(t=np.array([0.1, 0.3]), seeds=5, batch_size=2)
    assert [call[-1].tolist() for call in calls] == [[0, 1], [2, 3], [4, 4]] * 2
    np.testing.assert_allclose(in_parts.test, whole.test, rtol=1e-11)


def test_small_seeds_are_batched_and_large_ones_are_not():
    def batch(**changes):
        at = AT | {"seeds": 100, "m": math.inf} | changes
        return make_request(DATA, "relu", key=0, **at).jobs[0].batch_size

    assert batch() > batch(psi_p=6) > batch(psi_p=100) == 1


def test_only_a_long_run_shows_a_progress_bar(monkeypatch, capsys):
    times = np.array([0.1, 0.11, 0.12])
    run(t=times)
    assert not capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(progress, "QUIET_SECONDS", -1)
        run(t=times)
        assert "3/9" in capsys.readouterr().err
    monkeypatch.setattr(jobs, "_MOST_OPERATIONS", 1)  # Even the first seed is long.
    run()
    assert "0/3" in capsys.readouterr().err
    run(progress=False)
    assert not capsys.readouterr().err


def test_float32_flags_a_train_error_that_it_cannot_resolve():
    at = dict(m=1, psi_n=1, psi_p=3, lam=np.array([1e-4, 1.0]))
    single, double = run(dtype="float32", **at), run(**at)
    assert (double.train[:, 0] < 1e-4).all() and (single.status[:, 0] == dj.Status.SINGULAR).all()
    np.testing.assert_allclose(single.train[:, 1], double.train[:, 1], rtol=1e-4)


def test_a_series_that_cannot_converge_is_flagged():
    assert not run(activation="sign", d=2, psi_p=2).ok.any()


def memory_needed(monkeypatch, **changes):
    """XLA's working memory for a float64 run, and the estimate of it. Nothing is run."""
    jitted, found = jobs._run_seeds, []

    def measure(*arguments):
        compiled = jitted.lower(*arguments).compile()
        found.extend([compiled.memory_analysis().temp_size_in_bytes, bytes_per_seed(arguments[1])])
        return jax.tree.map(jnp.zeros_like, jitted.eval_shape(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(jobs, "_run_seeds", measure)
        patch.setattr(jobs, "_MOST_OPERATIONS", 1e30)  # All seeds in one call, as under jit.
        patch.setattr(plan, "_FEWEST_ROUNDED", math.inf)
        run(**{"d": 100, "psi_n": 10, "psi_p": 40} | changes)
    return found


def test_memory_is_as_estimated_whatever_the_seeds(monkeypatch):
    needed, estimate = memory_needed(monkeypatch, seeds=2000)
    assert needed < estimate < 2 * needed


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"psi_p": [10, 20, 30, 40], "tau": 1.0},
        {"psi_p": 40, "lam": np.geomspace(1e-4, 1, 20)},
        {"psi_p": 82.01, "psi_n": 200, "lam": [1e-3, 1e-2], "activation": "tanh"},
        {"psi_p": [20, 40], "m": 8, "test_samples": 5000},
        {"d": 2000, "psi_p": 0.5, "psi_n": 3},
    ],
)
def test_memory_is_as_estimated_on_every_route(changes, monkeypatch):
    needed, estimate = memory_needed(monkeypatch, **changes)
    assert needed < estimate < 2.5 * needed


ROWS = dj.Dataset(np.random.default_rng(0).normal(size=(50, 16)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"psi_p": 1e6}, r"p = 16,000,000 and d = 16 needs about [\d,.]+ GB"),
        ({"psi_p": [1, 0.01]}, "psi_p = 0.01 gives p = 0 at d = 16"),
        ({"data": dj.HiddenManifold(0.01)}, "gives D = 0"),
        ({"psi_n": math.inf}, "psi_n = inf gives n = inf"),
        ({"psi_p": []}, "nothing to simulate"),
        ({"m": 1.5}, "m must be a whole number"),
        ({"m": 1e9}, "use m=inf"),
        ({"d": None}, "d is needed"),
        ({"d": 10.5}, "d must be a whole number"),
        ({"data": ROWS, "d": 8}, "d must be 16"),
        ({"data": ROWS, "psi_n": 3}, "too few rows.* needs 48 .* 10 are held out.* at most 2.5"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": [1, 1]}, "must not repeat"),
        ({"seeds": [0.5]}, "list of indices"),
        ({"t": -1}, r"t must be in \(0, inf\)"),
        ({"lam": [1, 2], "t": [1, 2, 3]}, "do not broadcast"),
        ({"dtype": "mixed"}, "dtype must be"),
        ({"psi_p": 2048, "tau": 1.0}, "with tau, p must be at most 32,766"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(changes, message):
    arguments = {"data": DATA, "activation": "relu"} | AT | changes
    with pytest.raises(ValueError, match=message):
        check_simulation(**arguments)
    with pytest.raises(ValueError, match=message):
        simulate(key=0, **arguments)


def test_bad_keys_and_traced_sizes_are_refused():
    for key in (0.5, None, "a", [1, 2], jax.random.split(jax.random.key(0))):
        with pytest.raises(ValueError, match="key must be"):
            run(key=key)
    for name in ("psi_n", "psi_p", "m", "d", "seeds"):
        with pytest.raises(ValueError, match=f"{name} sets an array's size"):
            jax.jit(lambda value, name=name: run(**{name: value}))(2)


def test_a_time_too_small_for_the_score_is_flagged():
    at = {"t": np.array([1e-30, 1e-9]), "psi_n": 4, "psi_p": 2, "lam": 1e-3, "m": 1}
    run = dj.simulate(dj.Gaussian(), "relu", d=4, key=0, seeds=1, **at)
    assert run.status.tolist() == [[dj.Status.OUT_OF_RANGE, dj.Status.OK]]
