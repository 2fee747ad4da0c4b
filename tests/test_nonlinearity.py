"""Closed forms, quadrature and series, tested against each other and against mpmath."""

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import oracle
import pytest
import scipy.integrate
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dsmjax as dj
from dsmjax.model.activations.catalogue import NAMES

TIMES = np.geomspace(1e-6, 3, 40)


@jax.jit
def table_variances(kernel):
    return jnp.stack(kernel.variances(np.exp(-2 * TIMES), -np.expm1(-2 * TIMES)), -1)


def assert_kernel(f, expected):
    assert f.status == dj.Status.OK
    exact = np.array([oracle.variances(expected, t) for t in TIMES], float)
    assert_allclose(table_variances(f.kernel), exact, rtol=1e-11)
    assert_allclose(f.kernel.powers[0], float(expected[0]), rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(
    ("given_as", "expected"),
    [
        ("relu", oracle.relu_kernel()),
        ("leaky_relu", oracle.relu_kernel(0.01)),
        ("leaky_relu(0.3)", oracle.relu_kernel(0.3)),
        ("abs", oracle.relu_kernel(-1)),
        ("sign", oracle.sign_kernel()),
        ("erf", oracle.erf_kernel()),
        (jax.nn.relu, oracle.relu_kernel()),
        (jnp.abs, oracle.relu_kernel(-1)),
        (lambda x: x > 0, oracle.sign_kernel()),
        (lambda x: 5 + 3 * jax.lax.erf(30 * x), oracle.erf_kernel(30)),
    ],
)
def test_kernel_keeps_relative_accuracy_at_every_time(given_as, expected):
    assert_kernel(dj.nonlinearity(given_as), expected)


def hard_tanh_kernel():
    """By Price's theorem, c′(γ) is the chance that both variables lie within ±1."""
    inside = mpmath.erf(1 / mpmath.sqrt(2))
    variance = 1 - 2 * mpmath.npdf(1)

    def deficit(angle):  # Σ μ_k²(1 − γ^k), with c″ = 2[p_γ(1, 1) − p_γ(1, −1)]
        def curvature(u):
            both = np.exp(-1 / (1 + np.cos(u))) - np.exp(-0.5 / np.sin(u / 2) ** 2)
            return 2 * np.sin((angle + u) / 2) * np.sin((angle - u) / 2) * both / np.pi

        bend = scipy.integrate.quad(curvature, 0, angle, epsabs=0, epsrel=1e-13)[0]
        return float(inside) * 2 * np.sin(angle / 2) ** 2 - bend

    return (
        inside**2 / variance,
        lambda g: 1 - oracle.mp.mpf(deficit(float(oracle.mp.acos(g)))) / variance,
    )


def test_hard_tanh_passed_plainly_is_right():
    f = dj.nonlinearity(jax.nn.hard_tanh)
    assert_allclose(f.kinks, [-1, 1], atol=1e-15)
    exact = [float(oracle.variances(hard_tanh_kernel(), t)[1]) for t in TIMES]
    assert_allclose(table_variances(f.kernel)[:, 1], exact, rtol=1e-11)


RAW = {
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: max(x, 0.01 * x),
    "abs": abs,
    "sign": np.sign,
    "tanh": np.tanh,
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "silu": lambda x: x * scipy.special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "identity": lambda x: x,
}


@pytest.mark.parametrize("name", NAMES)
def test_named_functions_are_standardised(name):
    def mean(g):
        density = lambda x: (g(x) + g(-x)) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)  # noqa: E731
        return scipy.integrate.quad(density, 0, 14, epsabs=1e-13)[0]

    f, centre = dj.nonlinearity(name), mean(RAW[name])
    std = mean(lambda x: (RAW[name](x) - centre) ** 2) ** 0.5
    x = np.array([-1.3, 0.4, 2.0])
    assert_allclose(f(x), [(RAW[name](u) - centre) / std for u in x], rtol=1e-10)
    for k in range(1, 5):
        moment = mean(lambda x, k=k: RAW[name](x) * scipy.special.eval_hermitenorm(k, x))
        assert_allclose(f.hermite[k], moment / std / scipy.special.factorial(k) ** 0.5, atol=1e-10)


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0.05, 2), min_size=5, max_size=5))
def test_a_hermite_series_equals_the_polynomial_passed_as_a_function(coefficients):
    scaled = np.array(coefficients) / scipy.special.factorial(np.arange(5)) ** 0.5
    monomials = np.polynomial.hermite_e.herme2poly(scaled)[::-1]
    series, function = (
        dj.hermite(coefficients),
        dj.nonlinearity(lambda x: jnp.polyval(monomials, x)),
    )
    assert_allclose(table_variances(series.kernel), table_variances(function.kernel), rtol=1e-11)
    assert_allclose(series(TIMES), function(TIMES), rtol=1e-10, atol=1e-13)


def test_a_traced_sharp_function_is_right_or_flagged():
    class Erf(eqx.Module):
        gain: jax.Array

        def __call__(self, x):
            return jax.lax.erf(self.gain * x)

    standardise = jax.jit(lambda gain: dj.nonlinearity(Erf(gain)))
    for gain in (0.7, 20.0):
        assert_kernel(standardise(gain), oracle.erf_kernel(gain))
    at = dict(t=0.1, psi_n=2, psi_p=3, lam=1e-3)
    predict = jax.jit(lambda gain: dj.learning_curve(dj.Gaussian(), Erf(gain), **at))
    for gain, status in ((1e6, dj.Status.UNRESOLVED), (0.0, dj.Status.BAD_INPUT)):
        curve = predict(gain)
        assert curve.status == status and np.isnan(curve.test)


@pytest.mark.slow
def test_derivatives_follow_a_moving_jump():
    """For a step at b, the variance of a feature's change is 2T(b, tan θ/2), with Owen's T."""
    h = 0.01

    def s2(b):
        kernel = dj.nonlinearity(lambda x: jnp.where(x > b, 1.0, 0.0)).kernel
        return kernel.variances(jnp.array([1 - h]), jnp.array([h]))[1][0]

    def exact(b):
        T = mpmath.quad(
            lambda u: mpmath.exp(-b * b * (1 + u * u) / 2) / (1 + u * u), [0, (h / (2 - h)) ** 0.5]
        )
        return (T / mpmath.pi - h * mpmath.npdf(b) ** 2) / (mpmath.ncdf(b) * mpmath.ncdf(-b))

    both = jax.jit(jax.jacfwd(lambda b: (jax.jacfwd(s2)(b),) * 2, has_aux=True))
    for b in (0.0, 0.6):
        expected = [float(mpmath.diff(exact, b, order)) for order in (2, 1)]
        assert_allclose(both(b), expected, rtol=1e-8, atol=1e-12)


def test_hidden_kinks_are_refused_until_they_are_listed():
    def steps(x):
        return jnp.floor(jnp.tanh(x) * 0.99 + 0.5)  # Jumps where no comparison shows it.

    with pytest.raises(ValueError, match=r"kinks=\[\.\.\.\]"):
        dj.nonlinearity(steps)
    edge = np.arctanh(0.5 / 0.99)
    listed = dj.nonlinearity(steps, kinks=[-edge, edge])
    assert_allclose(listed.std**2, 2 * scipy.special.ndtr(-edge), rtol=1e-13)


@pytest.mark.parametrize("reduce", [jnp.max, jnp.min, jnp.mean, jnp.std])
def test_a_function_that_mixes_its_inputs_is_refused(reduce):
    def mixed(gain, x):
        return jnp.tanh(gain * x) + jnp.sin(x * reduce(x))

    with pytest.raises(ValueError, match="not elementwise"):
        dj.nonlinearity(lambda x: mixed(1.0, x))
    if reduce is jnp.max:
        status = jax.jit(lambda gain: dj.nonlinearity(lambda x: mixed(gain, x)).status)
        assert status(1.0) == dj.Status.BAD_INPUT


def test_a_function_is_measured_again_when_a_variable_it_reads_changes():
    setting = {}

    def step(x):
        return jnp.where(x > setting["edge"], 1.0, 0.0)

    for edge in (1.0, 1.0001):
        setting["edge"] = edge
        assert_allclose(dj.nonlinearity(step).mean, scipy.special.ndtr(-edge), rtol=1e-13)


def test_a_linear_function_is_the_identity_even_without_a_ridge():
    at = dict(t=0.1, psi_n=2, psi_p=3, lam=0)
    own, named = (
        dj.learning_curve(dj.Gaussian(), f, **at) for f in (lambda x: 1 - 2 * x, "identity")
    )
    assert_allclose(own.test, named.test, rtol=1e-13)
