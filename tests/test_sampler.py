"""The forward and reverse processes, their scores, and the measures of samples."""

import dataclasses
import math
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import dsmjax as dj
from dsmjax.generation.grids import time_grid
from dsmjax.generation.measures import copied_share, covariance_error, manifold_distance
from dsmjax.generation.network import ScoreNetwork
from dsmjax.generation.reverse import reverse_step
from dsmjax.generation.sampler import _choose_grid, diffuse, generate
from dsmjax.generation.scores import EmpiricalScore, GaussianScore, NetworkScore
from dsmjax.numerics.streams import Stream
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


def normal_score(variance, mean=0.0):
    """A user's plain function for N(mean, diag(variance)) in 4 dimensions."""
    variance, mean = np.full((1, 4), variance, float), np.full((1, 4), mean, float)
    return lambda t, x: (jnp.exp(-t) * mean - x) / (jnp.exp(-2 * t) * variance - jnp.expm1(-2 * t))


def sample(score, times=None):
    """Enough that a variance has a standard error of 2%."""
    return np.asarray(generate(score, 5000, d=4, key=0, times=times))


@eqx.filter_jit
def step_gains(score, times):
    """With a linear score a step is x′ = α·x + β·z. Read α and β off the sampler's own step."""
    noise = Stream(np.zeros(1, np.uint64))

    def gains(t, to):
        zero, one = (
            reverse_step(score, t, to, jnp.full((1, 1), x), noise)[0, 0] for x in (0.0, 1.0)
        )
        return one - zero, zero / noise.normal(1)[0, 0]

    return jax.vmap(gains)(times[:-1], times[1:])


def last_variance(gains):
    """Exactly: the variance is carried through each step, with no sampling."""
    variance = 1.0
    for alpha, beta in zip(*map(np.asarray, gains), strict=True):
        variance = alpha**2 * variance + beta**2
    return variance


def test_the_sampler_is_of_second_order_even_for_a_score_that_fits_no_data():
    # With s = −2x the variance obeys dv = (2 − 6v)·dt, and starts from 1.
    expected = 1 / 3 + 2 / 3 * math.exp(-6 * 0.9)
    grids = (time_grid(count, start=1, end=0.1) for count in (61, 121))
    coarse, fine = (last_variance(step_gains(lambda t, x: -2 * x, t)) - expected for t in grids)
    assert math.log2(coarse / fine) == pytest.approx(2, abs=0.1)


def test_a_step_is_of_second_order_on_data_that_is_not_gaussian():
    score, t, x = EmpiricalScore([[-1.0], [1.0]]), 0.4, 0.3
    z, weights = np.polynomial.hermite_e.hermegauss(20)
    nodes, weights = SimpleNamespace(normal=lambda _: z[:, None]), weights / weights.sum()
    step = jax.jit(lambda to: reverse_step(score, t, to, jnp.full((20, 1), x), nodes)[:, 0])

    def moment_errors(dt):
        y, a, h = np.linspace(-2, 2, 4001), math.exp(dt - t), -math.expm1(2 * (dt - t))
        log_prior = np.logaddexp(-((y - a) ** 2) / (2 * h), -((y + a) ** 2) / (2 * h))
        exact = np.exp(log_prior + (x - math.exp(-dt) * y) ** 2 / (2 * math.expm1(-2 * dt)))
        powers = np.arange(1, 5)[:, None]
        return np.asarray(step(t - dt)) ** powers @ weights - y**powers @ exact / exact.sum()

    np.testing.assert_allclose(np.log2(moment_errors(0.001) / moment_errors(0.0005)), 3, atol=0.1)


@pytest.mark.parametrize("seed", range(40))
def test_on_random_grids_the_sampler_is_no_worse_than_euler(seed):
    rng = np.random.default_rng(seed)
    variance, spots = 10 ** rng.uniform(-1, 1), rng.choice(rng.random(rng.integers(1, 60)), 38)
    inner = [5 * spots, 5 * 2e-4**spots][seed % 2] * (1 + 1e-7 * rng.integers(-1, 2, 38))
    t = -np.sort(-np.r_[5, inner.clip(1e-3, 5), 1e-3].astype(np.float32)).astype(float)
    used = np.asarray(_choose_grid(normal_score(variance), 4, t).times)
    ours = step_gains(GaussianScore([[variance]]), used.clip(t[-1]))

    a, h, dt = np.exp(-t), -np.expm1(-2 * t), -np.diff(t)
    slope, r = -1 / (a**2 * variance + h)[:-1], np.expm1(2 * t[1:]) / np.expm1(2 * t[:-1])
    maruyama = 1 + dt * (1 + 2 * slope), np.sqrt(2 * dt)
    exponential = np.exp(dt) * (1 + (1 - r) * h[:-1] * slope), np.sqrt(h[1:] * (1 - r))
    expected = a[-1] ** 2 * variance + h[-1]
    error, *eulers = (abs(last_variance(x) / expected - 1) for x in (ours, maruyama, exponential))
    assert error < min(0.02, *eulers)


def test_two_times_that_differ_by_one_rounding_do_no_harm():
    times = time_grid(40).astype(np.float32)
    times[21] = np.nextafter(times[20], np.float32(0))
    assert covariance_error(sample(normal_score(1.0), times), np.eye(4)) < 0.05


@pytest.mark.parametrize(
    ("variance", "mean"),
    [(1e-4, 0), (1e-12, 0), (1e8, 0), (1, 1e6), (1e-12, 1), (1e-60, 0), (1e100, 1e52), (0, 3)]
    + [([1e8, 1, 1e-12, 0], 0)],
)
def test_default_times_serve_any_scale(variance, mean):
    y, spread = sample(normal_score(variance, mean)), np.sqrt(variance)
    rounding = np.where(spread, 0, 1e-14)
    assert (abs(y.std(0) - spread) <= 0.04 * spread + rounding).all()
    assert (abs(y.mean(0) - mean) <= 0.05 * spread + rounding).all()


def test_a_rare_and_distant_mode_is_not_lost():
    def score(t, x):  # Of 0, or with probability 0.001 of 1e6.
        far, h = 1e6 * jnp.exp(-t), -jnp.expm1(-2 * t)
        return (far * jax.nn.sigmoid(far * (x - far / 2) / h - math.log(999)) - x) / h

    assert 25 < (generate(score, 40_000, d=1, key=0) > 5e5).sum() < 55


def test_given_times_serve_the_data_or_are_refused():
    times = time_grid(40)
    np.testing.assert_allclose(sample(normal_score(1e8), times).var(), 1e8, rtol=0.05)
    np.testing.assert_allclose(sample(normal_score(1, 1e6), times).mean(), 1e6, atol=0.03)
    for variance in (1e-4, 1e-30, [1, 1, 1, 1e-4]):
        np.testing.assert_allclose(
            sample(normal_score(variance), times).var(0), variance, rtol=0.08
        )
    assert sample(normal_score(1), np.linspace(5, 0.3, 40)).var() == pytest.approx(1, rel=0.05)
    with pytest.raises(ValueError, match="orders of magnitude"):
        sample(normal_score(1e-200))


def test_scale_and_refusal_hold_under_jit_and_grad():
    def variance_of(variance, times):
        score = GaussianScore(variance * jnp.diag(jnp.array([1.0, 2.0])))
        return generate(score, 5000, key=0, times=times)[:, 0].var()

    value, slope = jax.jit(jax.value_and_grad(variance_of))(1e-12, None)
    np.testing.assert_allclose([value / 1e-12, slope], 1, rtol=0.06)
    given = jax.jit(variance_of)
    assert given(1.0, np.array([5, 1e-4])) == pytest.approx(1, rel=0.08)
    assert given(1e-12, np.array([5, 1e-4])) / 1e-12 == pytest.approx(1, rel=0.08)
    assert np.isnan([given(1e-305, np.array([5, 1e-4])), given(1.0, np.array([1e-4, 5]))]).all()


def test_a_learnt_score_is_not_followed_into_its_errors():
    def score(t, x):  # From a denoiser that is slightly off, and so is no score as t → 0.
        return -x - 0.003 * jnp.sin(x + jnp.log(t)) / jnp.expm1(-2 * t)

    assert sample(score).var() == pytest.approx(1, rel=0.05)


def test_a_score_is_not_followed_past_the_given_times_where_it_is_nan():
    def score(t, x):
        return jnp.where(t < 0.009, jnp.nan, -x)

    assert sample(score, time_grid(40, end=0.01)).var() == pytest.approx(1, rel=0.05)


def test_a_score_means_what_it_means_at_the_call():
    variance = np.ones((1, 4))

    def score(t, x):
        return normal_score(variance)(t, x)

    before = sample(score).var()
    variance = 4 * variance
    np.testing.assert_allclose([before, sample(score).var()], [1, 4], rtol=0.03)


def test_the_empirical_score_returns_the_training_points(plane):
    x = np.asarray(plane.samples(20))
    samples = np.asarray(generate(EmpiricalScore(x), 2000, key=1))
    distances = np.linalg.norm(samples[:, None] - x[None], axis=2)
    assert distances.min(1).max() < 1e-8 and copied_share(samples, x) == 1
    assert np.abs(np.bincount(distances.argmin(1), minlength=20) - 100).max() < 40
    np.testing.assert_allclose(generate(EmpiricalScore(x), 5, key=1), samples[:5], atol=1e-12)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e4, 0), (1, 1e6), (1e-6, 1)])
def test_the_empirical_score_returns_them_at_any_scale(plane, scale, offset):
    x = scale * np.asarray(plane.samples(20)) + offset
    samples = np.asarray(generate(EmpiricalScore(x), 2000, key=1))
    distances = np.linalg.norm(samples[:, None] - x[None], axis=2) / scale
    assert distances.min(1).max() < 1e-8 and copied_share(samples, x) == 1
    assert np.abs(np.bincount(distances.argmin(1), minlength=20) - 100).max() < 40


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


def test_network_times_serve_the_data_or_are_refused():
    x = np.random.default_rng(0).normal(size=(200, 4))

    def spread(x, times):
        networks = [ScoreNetwork.random("relu", d=4, p=64, t=t, key=0) for t in times]
        score = NetworkScore([network.fit(x, lam=1e-4, tolerance=0.1) for network in networks])
        return generate(score, 2000, key=0).std()

    short, long = (time_grid(20, start=start, end=0.005) for start in (1, 3))
    assert spread(x, short) == pytest.approx(1, rel=0.1)
    assert spread(9 * x, long) == pytest.approx(9, rel=0.1)
    for scale in (9, 4, [3, 1, 1, 1]):
        with pytest.raises(ValueError, match="first time is too small"):
            spread(x * scale, short)
    for times in (np.linspace(5, 0.001, 20), time_grid(20, end=0.3)):
        with pytest.raises(ValueError, match="leave out too much"):
            spread(x, times)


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
    x = np.array([[0.9, 0], [1.1, 0], [2, 0], [4, 0.1]])
    assert [copied_share(unit * x, unit * training) for unit in (1, 1e-170, 1e170)] == [0.5] * 3
    assert covariance_error([[1, 0], [-1, 0]], np.eye(2)) == pytest.approx(1)
    assert covariance_error([[1e-100, 0], [-1e-100, 0]], 1e-200 * np.eye(2)) == pytest.approx(1)


def test_bad_arguments_are_refused(plane):
    exact, network = GaussianScore(np.eye(2)), ScoreNetwork.random("relu", d=2, p=2, t=1.0, key=0)
    trained = network.with_weights(network.W)
    other = ScoreNetwork.random("tanh", d=2, p=2, t=0.5, key=0).with_weights(network.W)
    late = NetworkScore([trained, dataclasses.replace(trained, t=jnp.asarray(3.0))])
    rows = draw(dj.Dataset(np.eye(8)), key=0)
    for call, message in [
        (lambda: generate(exact, 1, key=0, times=[0.1, 1]), "strictly decreasing"),
        (lambda: generate(exact, 1, key=0, times=[1, 0]), "t must be in"),
        (lambda: generate(exact, 10**13, key=0), "GB of memory"),
        (lambda: generate(lambda t, x: -x, 1, key=0), "d is needed"),
        (lambda: generate(network, 1, key=0), "NetworkScore"),
        (lambda: time_grid(10, start=0.1, end=1), "end < start"),
        (lambda: time_grid(10**12), "at most 1,000,000"),
        (lambda: generate(lambda t, x: -x[0], 1, key=0, d=2), "must have x's shape"),
        (lambda: generate(late, 1, key=0), "leave out too much of the way"),
        (lambda: generate(late, 1, key=0, times=time_grid()), "near the networks' times"),
        (lambda: late(0.01, np.ones(2)), "near the networks' times, 1 to 3"),
        (lambda: NetworkScore([network]), "untrained"),
        (lambda: NetworkScore([trained, other]), "one activation"),
        (lambda: copied_share(np.ones((1, 2)), np.zeros((3, 2))), "distinct"),
        (lambda: covariance_error(np.eye(2), np.zeros((2, 2))), "covariance is 0"),
        (lambda: GaussianScore(-np.eye(2)), "positive semi-definite"),
        (lambda: GaussianScore(1e-305 * np.eye(2)), "below 1e-140"),
        (lambda: EmpiricalScore(1e-170 * np.eye(2)), "below 1e-140"),
        (lambda: NetworkScore([]), "non-empty"),
        (lambda: manifold_distance(jnp.ones((1, 8)), rows), "HiddenManifold or Gaussian"),
        (lambda: covariance_error(np.ones((5, 3)), plane.covariance), r"\(d, d\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
