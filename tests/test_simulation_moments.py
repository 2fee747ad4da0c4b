"""U, V and their population versions against quadrature and Monte Carlo."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import dsmjax as dj
from dsmjax.model.activations.nonlinearity import standardise
from dsmjax.numerics.linalg.triangles import mirror
from dsmjax.numerics.streams import Stream, as_stream
from dsmjax.simulation.moments.empirical import Terms, averaged_moments
from dsmjax.simulation.moments.expansion import expand
from dsmjax.simulation.moments.population import gaussian_moments
from dsmjax.simulation.moments.series import choose_cut
from dsmjax.simulation.moments.smoothing import make_smoother


def shifted_ramp(x):
    return jnp.maximum(x - 0.4, 0) + 0.3 * jnp.sin(x)


ACTIVATIONS = {"relu": "relu", "sign": "sign", "tanh": "tanh", "own": shifted_ramp}
D, T = 8, 0.3
A, H = math.exp(-T), -math.expm1(-2 * T)


def moments(activation, W, x, order, capacity):
    return jax.device_get(jax.jit(_moments, static_argnums=4)(activation, W, x, order, capacity))


def _moments(activation, W, x, order, capacity):
    terms, count = Terms(capacity, np.dtype(float), np.dtype(float)), jnp.asarray(len(x))
    table = make_smoother(activation, T, W.shape[1], capacity)
    lower = averaged_moments(W, lambda i: x[i], count, len(x), A, table, order, terms)[0]
    return lower._replace(U=mirror(lower.U))


def assert_within_standard_error(U, V, activation, W, sample, rng):
    """Against 200 independent batches of 2,000 noisy samples each."""
    batches, features = [], jax.jit(lambda u: activation(u))
    for _ in range(200):
        z = rng.normal(size=(2000, D))
        f = np.asarray(features((A * sample(2000) + math.sqrt(H) * z) @ W.T))
        batches.append(
            np.append((f.T @ f)[np.tril_indices(len(W), -1)], [*(f * f).sum(0), *(f.T @ z).flat])
            / 2000
        )
    exact = np.append(U[np.tril_indices(len(W), -1)], [*np.diag(U), *V.flat])
    errors = np.std(batches, axis=0, ddof=1) / math.sqrt(len(batches))
    gaps = np.abs(np.mean(batches, axis=0) - exact)
    assert errors.max() < 0.02
    assert (gaps <= 4.5 * errors + 1e-12).all()
    assert np.median(gaps / (errors + 1e-12)) < 1.1


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_training_moments_match_monte_carlo(name):
    rng, activation = np.random.default_rng(1), standardise(ACTIVATIONS[name])
    W, x = rng.normal(size=(12, D)) / math.sqrt(D), rng.normal(size=(5, D))
    cut = choose_cut(activation, np.array([T]), D, 1e-4)
    assert cut.converged[0]
    U, V, *_ = moments(activation, W, x, cut.order[0], int(cut.order[0]))
    assert_within_standard_error(U, V, activation, W, lambda k: np.tile(x, (k // 5, 1)), rng)
    assert np.linalg.eigvalsh(U)[0] > 0


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_population_moments_match_monte_carlo(name):
    rng, activation = np.random.default_rng(2), standardise(ACTIVATIONS[name])
    W, M = rng.normal(size=(12, D)) / math.sqrt(D), rng.normal(size=(D, 4)) / 2
    covariance = A**2 * M @ M.T + H * np.eye(D)
    (U, V, *_), _ = jax.jit(gaussian_moments, static_argnums=4)(W, covariance, H, activation, 1e-4)
    U, V = np.asarray(U), np.asarray(V)
    assert_within_standard_error(U, V, activation, W, lambda k: rng.normal(size=(k, 4)) @ M.T, rng)


def coefficient(function, kink, centre, width, k):
    def integrand(u):
        polynomial = scipy.special.eval_hermitenorm(k, u) / math.sqrt(math.factorial(k))
        return function(centre + width * u) * polynomial * math.exp(-u * u / 2)

    split = [np.clip((kink - centre) / width, -11, 11)]
    return scipy.integrate.quad(integrand, -12, 12, points=split, epsabs=1e-11)[0] / math.sqrt(
        2 * math.pi
    )


@pytest.mark.parametrize(
    ("activation", "function", "kink"),
    [
        (dj.leaky_relu(0.2), lambda x: max(x, 0.2 * x), 0),
        ("sign", np.sign, 0),
        ("tanh", math.tanh, 0),
        (shifted_ramp, lambda x: max(x - 0.4, 0) + 0.3 * math.sin(x), 0.4),
    ],
)
def test_interpolated_expansion_matches_adaptive_quadrature(activation, function, kink):
    activation, rng = standardise(activation), np.random.default_rng(3)

    def standardised(x):
        return (function(x) - float(activation.mean)) / float(activation.std)

    @jax.jit
    def at(root_h, centres, norms):
        t = -jnp.log1p(-(root_h**2)) / 2
        return make_smoother(activation, t, 100, 3).at(centres, norms, 3, float)[0]

    for root_h in (0.01, 0.3, 1.0):
        norms = rng.uniform(0.75, 1.25, 3)
        centres = np.column_stack([kink + root_h * rng.normal(size=(3, 2)), 2 * rng.normal(size=3)])
        series = jax.device_get(at(root_h, centres, norms))
        for (i, j), centre in np.ndenumerate(centres):
            where = kink, centre, root_h * norms[i]
            expected = [coefficient(standardised, *where, k) for k in range(4)]
            square = coefficient(lambda x: standardised(x) ** 2, *where, 0)
            found = [series.mean[i, j], *series.higher[:, i, j]]
            np.testing.assert_allclose(found, expected, atol=2e-6)
            variance = square - expected[0] ** 2
            np.testing.assert_allclose(series.variance[i, j], variance, atol=1e-5 * root_h**2)


def test_expansion_keeps_the_raw_scale():
    raw = standardise(dj.nonlinearity("relu", raw_scale=True))
    series = jax.jit(expand, static_argnums=3)(raw, jnp.zeros(1), jnp.ones(1), 2)
    np.testing.assert_allclose(series.higher[:, 0], [0.5, 0.5 / math.sqrt(math.pi)], rtol=1e-13)
    np.testing.assert_allclose(series.variance, 0.5 - 0.5 / math.pi, rtol=1e-13)


def test_order_is_the_lowest_that_meets_the_tolerance():
    rng, relu, d = np.random.default_rng(4), standardise("relu"), 24
    W, x = rng.normal(size=(300, d)) / math.sqrt(d), rng.normal(size=(60, d))
    floor = relu.kernel.variances(jnp.asarray(A**2), jnp.asarray(H))[1]
    exact = moments(relu, W, x, 64, 64).U

    def error(order):
        return np.sqrt(np.mean((moments(relu, W, x, order, 64).U - exact) ** 2)) / floor

    order = int(choose_cut(relu, np.array([T]), d, 1e-4).order[0])
    assert error(order) < 1e-4 < error(order // 2)


def test_generator_is_splitmix64():
    """The published outputs for the seed 1234567."""
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert Stream(np.uint64(1234567)).child(jnp.arange(3)).state.tolist() == expected


def test_streams_are_normal_independent_and_begin_alike():
    draw = jax.jit(Stream.normal_matrix, static_argnums=(1, 2))
    x = np.asarray(draw(as_stream(5), 400, 500))
    assert scipy.stats.kstest(x.ravel(), "norm").pvalue > 1e-3
    # Correlated rows or columns would push singular values past the Marchenko–Pastur edges.
    values = np.linalg.svd(x, compute_uv=False)
    np.testing.assert_allclose(values[[0, -1]], [500**0.5 + 20, 500**0.5 - 20], atol=0.6)
    np.testing.assert_array_equal(draw(as_stream(jax.random.key(5)), 7, 9), x[:7, :9])
    assert as_stream(jax.random.PRNGKey(5)).state == as_stream(5).state != as_stream(6).state
