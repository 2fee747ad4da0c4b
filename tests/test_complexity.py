import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from support import compilations, log_uniform

import dsmjax as dj

FIGURE_3 = {"t": 0.001, "psi_p": 1000.0, "lam": 1e-4}
THIN = dj.HiddenManifold(0.1)


def error(data, activation, psi_n, **at):
    """h²·(score error), and the size of its rounding error."""
    curve = dj.learning_curve(data, activation, psi_n=psi_n, **at)
    h = -np.expm1(-2 * np.asarray(at["t"]))
    return h**2 * np.asarray(curve.score), 1e-11 * h * np.asarray(curve.test)


def assert_matches_scan(found, eps, psi_n, error_at):
    """No scanned ψn contradicts either crossing, and the error does fall through ε at both."""
    assert found.ok.all()
    errors, rounding = error_at(psi_n)
    first, last = np.asarray(found.psi_n), np.asarray(found.psi_n_stable)
    assert not ((errors < eps - rounding) & (psi_n < first)).any()
    assert not ((errors > eps + rounding) & (psi_n > last)).any()
    assert (errors[0] <= eps + rounding[0])[first == 0].all()
    assert (errors[-1] >= eps - rounding[-1])[last == np.inf].all()
    np.testing.assert_array_less(abs(found.floor - errors[-1]), rounding[-1])
    crossings = np.stack([first, last])
    exists = (crossings > 0) & (crossings < np.inf)
    around = np.where(exists, crossings, 1) * np.array([1 - 1e-9, 1 + 1e-9])[:, None, None]
    # In the scan's shape, which is compiled already.
    errors, rounding = error_at(np.resize(around, psi_n.shape))
    assert ((errors >= eps - rounding)[:2] & (errors <= eps + rounding)[2:4])[exists].all()


def dense_scan(*peaks):
    """ψn from 1e-16 to ∞, crowded towards each of the `peaks`: (ψn, settings)."""
    offsets = np.geomspace(1e-7, 0.3, 60)[:, None]
    grid = np.append(np.geomspace(1e-16, 1e12, 1200), np.inf)[:, None] + 0 * peaks[0]
    near = [peak * (1 + sign * offsets) for peak in peaks for sign in (-1, 1)]
    return np.sort(np.concatenate([grid, *near]), axis=0)


def near_an_extremum(errors, rounding, seed):
    """For each setting an ε just inside one of its bumps or dips, or failing that on its curve."""
    rng = np.random.default_rng(seed)
    eps = []
    for curve, noise in zip(errors.T, rounding.T, strict=True):
        steps = np.diff(curve)
        turns = np.flatnonzero((steps[:-1] * steps[1:] < 0) & (abs(steps[1:]) > noise[2:])) + 1
        i = rng.choice(turns) if len(turns) else rng.integers(500, 1000)
        hair = curve[i] * 10 ** rng.uniform(-9, -1) + 10 * noise[i]
        eps.append(abs(curve[i] + np.copysign(hair, steps[i])))
    return np.array(eps)


@pytest.mark.parametrize("with_m", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_random_settings_match_a_dense_scan(with_m):
    for seed, activation in enumerate(["relu", "tanh", "identity"]):
        at = log_uniform(seed, 1000)
        del at["psi_n"]
        data = dj.HiddenManifold(at.pop("psi_D"))
        peaks = [at["psi_p"], data.psi_D]
        if with_m:
            at["m"] = np.round(log_uniform(seed + 10, 1000, {"m": (0.7, 100)})["m"])
            peaks += [at["psi_p"] / at["m"], 1 / at["m"]]

        def error_at(psi_n, data=data, activation=activation, at=at):
            return error(data, activation, psi_n, **at)

        psi_n = dense_scan(*peaks)
        eps = near_an_extremum(*error_at(psi_n), seed)
        found = dj.sample_complexity(data, activation, eps=eps, **at)
        assert_matches_scan(found, eps, psi_n, error_at)
        assert (found.psi_n_stable > found.psi_n).sum() >= 10


@pytest.mark.parametrize("hair", [1e-3, 1e-7, 1e-11])
def test_a_hair_from_the_bump_and_from_the_dip(hair):
    def extremum(sign, bounds):
        best = minimize_scalar(
            lambda x: sign * error(THIN, "relu", x, **FIGURE_3)[0], bounds=bounds, method="bounded"
        )
        return best.x, sign * best.fun

    def search(eps):
        return dj.sample_complexity(THIN, "relu", eps=eps, **FIGURE_3)

    (dip, lowest), (bump, highest) = extremum(1, (400, 950)), extremum(-1, (900, 1200))
    reach = 3 * hair**0.5
    assert dip * (1 - reach) < search(lowest * (1 + hair)).psi_n < dip
    assert search(lowest * (1 - hair)).psi_n > bump
    assert bump < search(highest * (1 - hair)).psi_n_stable < bump * (1 + reach)
    assert search(highest * (1 + hair)).psi_n_stable < dip


def test_an_error_that_starts_low_and_then_peaks():
    data = dj.Dataset(np.random.default_rng(0).normal(size=(50, 3)) * [3, 1, 0.1])
    at = {"t": 0.1, "psi_p": 40.0, "lam": 0.0, "m": 4.0}
    found = dj.sample_complexity(data, "relu", eps=100.0, **at)
    assert found.case == dj.Case.AT_ONCE
    assert found.psi_n == 0
    assert 10 < found.psi_n_stable < 10.1  # Just past the pole at ψp = m·ψn.
    assert error(data, "relu", found.psi_n_stable, **at)[0] == pytest.approx(100, rel=1e-9)


def test_finite_d():
    data, at = dj.Gaussian([3.0, 1.0, 0.0]), FIGURE_3 | {"d": np.array([30, 300, 3e4, np.inf])}
    psi_n = dense_scan(np.full(4, 1000.0))
    found = dj.sample_complexity(data, "relu", eps=0.02, **at)
    assert_matches_scan(found, 0.02, psi_n, lambda x: error(data, "relu", x, **at))
    assert len(set(found.psi_n.tolist())) == 4


def test_a_set_of_times_on_a_folded_manifold():
    data = dj.HiddenManifold(np.repeat([0.05, 0.3], 10), dj.quadratic_fold(0.001))
    times, at = np.array([0.001, 0.03, 1.0]), {"psi_p": 1000.0, "lam": 1e-4}
    eps = np.tile(np.geomspace(2e-3, 0.1, 10), 2)

    def worst(psi_n):
        return np.max([error(data, "relu", psi_n, t=t, **at) for t in times], axis=0)

    found = dj.sample_complexity(data, "relu", times=times, eps=eps, **at)
    assert_matches_scan(found, eps, dense_scan(np.full(20, 1000.0)), worst)
    assert (found.case == dj.Case.FINITE).sum() > 10


def test_times_can_need_more_than_each_alone():
    # The second time reaches ε where the first has risen above it again.
    at = {"psi_p": 1000.0, "lam": 1e-4, "eps": 0.0019}
    first, second = (dj.sample_complexity(THIN, "relu", t=t, **at) for t in (0.001, 0.2))
    both = dj.sample_complexity(THIN, "relu", times=[0.001, 0.2], **at)
    assert max(first.psi_n, second.psi_n) < 0.99 * both.psi_n
    assert both.psi_n == pytest.approx(float(first.psi_n_stable), rel=1e-11)


def outputs(x):
    psi_D, t, psi_p, lam, eps, slope = jnp.exp(x)
    found = dj.sample_complexity(
        dj.HiddenManifold(psi_D), dj.leaky_relu(slope), t=t, psi_p=psi_p, lam=lam, eps=eps
    )
    return jnp.log(jnp.stack([found.psi_n, found.psi_n_stable, found.floor]))


@pytest.mark.slow
def test_two_orders_of_derivatives_match_finite_differences():
    x = np.log([0.1, 0.001, 1000, 1e-4, 0.002, 0.01])
    direction = np.array([1.0, -0.7, 0.4, 2.0, 0.5, 1.5])
    slopes = jax.jacrev(lambda x: (jax.jit(outputs)(x),) * 2, has_aux=True)
    expand = jax.jit(lambda x: jax.jvp(slopes, (x,), (direction,)))
    (jacobian, _), (curvature, _) = expand(x)

    def difference(part, along):
        values = [expand(x + 3e-4 * k * along)[0][part] for k in (-2, -1, 1, 2)]
        return (8 * (values[2] - values[1]) - (values[3] - values[0])) / (12 * 3e-4)

    np.testing.assert_allclose(jacobian.T, [difference(1, unit) for unit in np.eye(6)], atol=1e-7)
    np.testing.assert_allclose(curvature, difference(0, direction), atol=1e-6)


@pytest.mark.slow
def test_a_bad_point_spoils_no_other_value_or_gradient():
    def first_three(psi_D, eps):
        found = dj.sample_complexity(dj.HiddenManifold(psi_D), "relu", eps=eps, **FIGURE_3)
        return jnp.minimum(found.psi_n[:3], 1e3).sum(), found

    eps = np.array([0.1, 1e-5, 2.0, -1.0, np.nan])
    search = jax.jit(jax.vmap(jax.grad(first_three, has_aux=True), (0, None)))
    slope, found = search(np.array([0.1, 1.5]), eps)
    assert found.case.tolist() == [[0, 1, 2, -1, -1], [-1] * 5]
    assert (found.status[~found.ok] == dj.Status.BAD_INPUT).all()
    assert np.isnan(found.psi_n[~found.ok]).all()
    less, more = search(0.1 + np.array([-1e-5, 1e-5]), eps)[1].psi_n[:, 0].tolist()
    assert slope[0] == pytest.approx((more - less) / 2e-5, rel=1e-7)


def test_an_eps_lost_in_rounding_is_flagged():
    found = dj.sample_complexity(THIN, "identity", t=1.0, psi_p=10.0, lam=0.0, eps=1e-18)
    assert found.status == dj.Status.OUT_OF_RANGE


def test_a_repeated_call_compiles_nothing():
    dj.sample_complexity(THIN, "relu", eps=0.1, **FIGURE_3)
    with compilations() as events:
        dj.sample_complexity(dj.HiddenManifold(0.4), "sign", t=0.2, psi_p=3, lam=1, eps=0.3)
    assert not events


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eps": 0.0}, "eps must be in"),
        ({"t": None}, "either t, or times"),
        ({"times": [0.1]}, "either t, or times"),
        ({"t": None, "times": []}, "one non-empty list"),
        ({"t": None, "times": 0.1}, "one non-empty list"),
        ({"t": None, "times": [0.1, -1]}, "times must be in"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        dj.sample_complexity(THIN, "relu", **FIGURE_3 | {"eps": 0.1} | change)
