"""Derivatives against 80-digit differences, and their isolation from failed points."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from oracle import mp

import dsmjax as dj

NAMES = ("t", "psi_n", "psi_p", "lam", "psi_D", "power", "slope")
POINTS = [
    (0.05, 4.0, 7.0, 1e-3, 0.3, 0.05, 0.2),
    (1e-5, 10.0, 10.0, 1e-8, 0.02, 0.5, 0.1),  # On the ridge ψp = ψn.
]


def errors(logs):
    t, psi_n, psi_p, lam, psi_D, power, slope = jnp.exp(logs)
    data = dj.HiddenManifold(psi_D, dj.quadratic_fold(power))
    curve = dj.learning_curve(
        data, dj.leaky_relu(slope), t=t, psi_n=psi_n, psi_p=psi_p, lam=lam, score=False
    )
    return jnp.stack([curve.test, curve.train])


@functools.cache
def differences(point):
    """The gradient and Hessian of both errors in the logs of all parameters."""
    step = mp.mpf(10) ** -16

    @functools.cache
    def at(*moves):
        p = {
            n: x * mp.exp(step * sum(s for i, s in moves if NAMES[i] == n))
            for n, x in zip(NAMES, point, strict=True)
        }
        averages = oracle.manifold(p.pop("psi_D"), p.pop("power"))
        return np.array(oracle.errors(averages, oracle.relu_kernel(p.pop("slope")), **p)[:2])

    count = len(NAMES)
    gradient = [(at((i, 1)) - at((i, -1))) / (2 * step) for i in range(count)]
    hessian = np.zeros((2, count, count))
    for i, j in itertools.combinations_with_replacement(range(count), 2):
        # One-sided, which errs by about `step`.
        second = (at((i, 1), (j, 1)) - at((i, 1)) - at((j, 1)) + at()) / step**2
        hessian[:, i, j] = hessian[:, j, i] = second
    return np.array(gradient, float).T, hessian


def test_first_derivatives_in_every_parameter():
    gradient = jax.jit(jax.jacrev(errors))(np.log(POINTS[0]))
    assert_allclose(gradient, differences(POINTS[0])[0], rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.slow
def test_first_and_second_derivatives_in_every_parameter(outer, inner):
    both = jax.jit(outer(lambda logs: (inner(errors)(logs),) * 2, has_aux=True))
    for point in POINTS:
        hessian, gradient = both(np.log(point))
        assert_allclose(gradient, differences(point)[0], rtol=1e-9, atol=1e-14)
        assert_allclose(hessian, differences(point)[1], rtol=1e-7, atol=1e-12)


def test_derivatives_of_the_score_in_the_spectrum_and_the_noise_draws():
    at = dict(t=0.05, psi_n=2.0, psi_p=9.0, lam=1e-3)

    def score(x):
        return dj.learning_curve(dj.Gaussian([x[0], 1.0, 0.0]), "erf", m=x[1], **at).score

    def exact(top, m):
        return oracle.errors(oracle.atoms([top, 1, 0]), oracle.erf_kernel(), m=m, **at)[2]

    step = mp.mpf(10) ** -12
    expected = [exact(5 + step, 3) - exact(5, 3), exact(5, 3 + step) - exact(5, 3)]
    found = jax.jit(jax.grad(score))(jnp.array([5.0, 3.0]))
    assert_allclose(found, [float(change / step) for change in expected], rtol=1e-9)


def test_a_bad_point_spoils_no_other_value_or_gradient():
    def test_errors(t, psi_p, lam):
        return dj.learning_curve(
            dj.HiddenManifold(0.3), "relu", t=t, psi_n=4, psi_p=psi_p, lam=lam
        ).test

    @jax.jit
    def results(t, psi_p):
        return test_errors(t, psi_p, 1e-3), jax.jacrev(test_errors, (0, 2))(t, psi_p, 1e-3)

    # The last two are allowed, but are too extreme to solve.
    t, psi_p = jnp.array([0.1, jnp.nan, 0, 0.1, 1e-200, 0.1]), jnp.array([7, 7, 7, -1, 7, 1e300])
    values, (by_t, by_lam) = results(t, psi_p)
    clean, (clean_by_t, clean_by_lam) = results(jnp.full(6, 0.1), jnp.full(6, 7.0))
    assert values[0] == clean[0] and by_lam[0] == clean_by_lam[0] != 0
    assert (by_t[0] == clean_by_t[0]).all()
    for failed in (values[1:], by_lam[1:], jnp.diag(by_t)[1:]):
        assert jnp.isnan(failed).all()


def test_the_slope_at_zero_ridge_is_right_or_nan():
    @jax.jit
    @jax.value_and_grad
    def test_error(lam, psi_p):
        return dj.learning_curve(
            dj.Gaussian(), "relu", t=0.1, psi_n=2, psi_p=psi_p, lam=lam, m=3
        ).test

    def exact(lam, psi_p):
        at = dict(t=0.1, psi_n=2, psi_p=psi_p, lam=lam, m=3)
        return oracle.errors(oracle.atoms([1]), oracle.relu_kernel(), **at)[0]

    slope = (exact(2e-20, 4) - exact(1e-20, 4)) / 1e-20
    assert_allclose(test_error(0.0, 4.0), [float(exact(1e-20, 4)), float(slope)], rtol=1e-9)
    assert_allclose(test_error(0.0, 9.0), [float(exact(1e-20, 9)), np.nan], rtol=1e-9)
    assert np.isnan(test_error(0.0, 6.0)[0])  # At ψp = m·ψn the error has no limit.


@pytest.mark.slow
def test_the_curvature_at_zero_ridge_is_right_or_nan():
    at, step = dict(t=0.1, psi_n=4.0, psi_p=3.0), mp.mpf(10) ** -12

    def test_error(lam):
        return dj.learning_curve(dj.HiddenManifold(0.3), "identity", **at, lam=lam).test

    def exact(lam):
        return oracle.errors(oracle.manifold(0.3), oracle.identity_kernel(), **at, lam=lam)[0]

    a, b, c = (exact(k * step) for k in (1, 2, 3))
    slope, curvature = float((b - a) / step), float((a - 2 * b + c) / step**2)
    both = jax.jit(jax.value_and_grad(jax.grad(test_error)))
    assert_allclose(both(1e-10), [slope, curvature], rtol=1e-5)
    assert_allclose(both(0.0), [slope, np.nan], rtol=1e-7)
