"""A user's function means what it meant when it was handed over, wherever it goes."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsmjax as dj

AT = dict(t=0.1, psi_n=4.0, psi_p=8.0, lam=1e-3)
X = np.linspace(-2.3, 2.1, 9)
COPIES = [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
FORMS = {
    "number": lambda k, x: jnp.tanh(k[0].item() * x),
    "array": lambda k, x: jnp.tanh((k * x).sum()) if x.ndim == 0 else jnp.tanh(k.sum() * x),
    "custom derivative": lambda k, x: jax.nn.softplus(k[0] * x) + jax.nn.silu(x),
    "loop": lambda k, x: jax.lax.fori_loop(0, 2, lambda _, y: jnp.tanh(k[0] * y), jnp.asarray(x)),
    "polynomial": lambda k, x: jnp.polyval(k, x),
    "branch": lambda k, x: jax.lax.cond(k[0] > 1, jnp.sin, jnp.tanh, k[0] * x),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_function_keeps_its_meaning_though_its_variables_change(form):
    gains = np.array([0.5, 0.2])
    before, f = np.asarray(form(gains, X)), dj.nonlinearity(lambda x: form(gains, x))
    gains *= 2.4
    for copied in COPIES:
        g = copied(f)
        assert_allclose(g(X) * g.std + g.mean, before, atol=1e-14)
        assert jax.tree.structure(g) == jax.tree.structure(f)
    now = dj.nonlinearity(lambda x: form(gains, x))
    assert_allclose(now(X) * now.std + now.mean, form(gains, X), atol=1e-14)


def test_functions_made_in_a_loop_simulate_alike_after_pickling():
    first = [dj.nonlinearity(lambda x: jnp.tanh(k * x)) for k in (0.5, 4)][0]  # noqa: B023
    data = dj.HiddenManifold(0.5, first)
    here, there = (
        dj.simulate(*copied((data, first)), d=6, key=0, seeds=1, test_samples=50, **AT).train
        for copied in COPIES[::2]
    )
    assert_array_equal(here, there)
    expected = dj.nonlinearity(lambda x: jnp.tanh(x / 2))
    assert_allclose(COPIES[2](first).hermite, expected.hermite, atol=1e-15)


def test_a_family_is_read_afresh_by_each_design_search():
    def family(slope):
        return dj.leaky_relu(sign * slope)

    at = {"t": 0.1, "psi_n": 50.0, "psi_p": 2.0, "lam": 1e-3, "samples": 4}
    for sign in (1.0, -1.0):
        design = dj.best_design(dj.Gaussian(), family, over={"slope": (-0.5, 0.5)}, **at)
        assert design.parameters["slope"] == 0.5 * sign  # The most linear one.


@pytest.mark.parametrize("copied", COPIES[1:], ids=["deepcopy", "pickle"])
def test_every_result_survives_a_copy(copied):
    data, ridge_free = dj.HiddenManifold(0.5), {name: AT[name] for name in list(AT)[:3]}
    for result in (
        dj.learning_curve(data, "relu", **AT),
        dj.solve(data, "relu", **AT),
        dj.exact_score(data, t=0.1),
        dj.best_ridge(data, "relu", **ridge_free),
        dj.simulate(data, "relu", d=6, key=0, seeds=1, **AT),
        dj.Dataset(np.eye(3)),
        dj.ScoreNetwork.random(jnp.sin, d=3, p=4, t=0.1, key=0),
    ):
        assert eqx.tree_equal(copied(result), result) and repr(copied(result)) == repr(result)


def test_a_changed_parameter_changes_all_that_follows_from_it(tmp_path):
    network = dj.ScoreNetwork.random(dj.leaky_relu(0.2), d=3, p=4, t=0.1, key=0)
    network = network.with_weights(network.W.T)
    moved = eqx.tree_at(lambda n: n.activation.function.args[0], network, 0.7)
    fresh = eqx.tree_at(lambda n: n.activation, network, dj.leaky_relu(0.7))
    moved.save(tmp_path / "net.npz")
    for same in (moved, dj.ScoreNetwork.load(tmp_path / "net.npz")):
        assert_allclose(same(X[:3]), fresh(X[:3]), rtol=1e-14)
        assert repr(same.activation) == "leaky_relu(0.7)"


def test_a_datasets_theory_follows_its_rows():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(50, 4)), 7 + rng.normal(size=(50, 4)) * [9, 1, 1, 0.1]
    expected = dj.exact_score(dj.Gaussian(np.linalg.eigvalsh(np.cov(new.T))), t=0.1).test
    for rows in (new, jnp.asarray(new)):
        moved = eqx.tree_at(lambda data: data.rows, dj.Dataset(old), rows)
        for copied in COPIES:
            assert_allclose(dj.exact_score(copied(moved), t=0.1).test, expected, rtol=1e-12)
    assert_allclose(jax.jit(dj.exact_score)(moved, t=0.1).test, expected, rtol=1e-12)
    assert_allclose(dj.draw(moved, key=0).samples(50).var(0).mean(), 1, rtol=1e-12)


def test_scaling_every_leaf_leaves_nothing_stale():
    halved = jax.tree.map(lambda x: x / 2, (dj.Gaussian([3.0, 1.0]), dj.leaky_relu(0.4)))
    expected = dj.learning_curve(dj.Gaussian([3.0, 1.0]), "leaky_relu(0.2)", **AT)
    assert_allclose(dj.learning_curve(*halved, **AT).score, expected.score, rtol=1e-13)
