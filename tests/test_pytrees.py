"""Data, nonlinearities and results that pass through transformations, pickles and time."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsmjax as dj
from dsmjax.model.activations.catalogue import NAMES

AT = dict(t=0.1, psi_n=4.0, psi_p=2.0, lam=1e-3)
LINEAR, FOLDED = dj.HiddenManifold(0.5), dj.HiddenManifold(0.5, dj.quadratic_fold(0.05))


def error(data, activation="relu"):
    return dj.learning_curve(data, activation, **AT, score=False).test


def own_fold(gain):
    gain = jnp.array([gain, 1.0])
    return dj.HiddenManifold(0.5, lambda x: jnp.tanh(gain[0] * x))


@pytest.mark.parametrize(
    ("build", "parameter", "evaluate"),
    [
        (dj.leaky_relu, lambda f: f.function.args[0], lambda f: error(LINEAR, f)),
        (lambda x: dj.Gaussian([x, 2 - 0.7]), lambda data: data.eigenvalues, error),
        (own_fold, lambda data: data.fold.function.args[0][0], error),
    ],
    ids=["activation", "spectrum", "fold"],
)
def test_a_parameter_is_live_in_a_module_passed_as_an_argument(build, parameter, evaluate):
    def first(x):
        return np.ravel(x)[0]

    module = build(0.7)
    slope = first(parameter(eqx.filter_jit(eqx.filter_grad(evaluate))(module)))
    assert_allclose(slope, (evaluate(build(0.70001)) - evaluate(build(0.69999))) / 2e-5, rtol=1e-6)
    old = np.array(parameter(module))
    moved = eqx.tree_at(parameter, module, np.where(old == first(old), 0.9, old))
    assert_allclose(evaluate(moved), evaluate(build(0.9)), rtol=1e-12)


def test_a_raw_fold_is_refused_under_jit_too():
    with pytest.raises(ValueError, match="always standardised"):
        jax.jit(lambda f: error(dj.HiddenManifold(0.5, f)))(dj.nonlinearity("relu", raw_scale=True))


@pytest.mark.parametrize("name", [*NAMES, "leaky_relu(0.3)"])
def test_named_nonlinearities_pickle(name):
    f, x = dj.nonlinearity(name), np.array([-1.0, 0.3])
    assert_allclose(pickle.loads(pickle.dumps(f))(x), f(x), rtol=0)


def test_ok_covers_the_score_too():
    curve = dj.learning_curve(FOLDED, "relu", **AT | {"t": 1e-10})
    assert np.isnan(curve.score) and not curve.ok and "1 of 1 points failed" in curve.why()


def test_eigenvalues_that_are_negative_by_rounding_count_as_zero():
    values = np.linalg.eigvalsh(np.cov(np.random.default_rng(0).normal(size=(30, 5))))
    assert values.min() < 0
    assert dj.Gaussian(values).eigenvalues.min() == 0
    with pytest.raises(ValueError, match="eigenvalues must be in"):
        dj.Gaussian([1.0, -1e-9])
