"""The score network: its fit, its training and its files."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dsmjax as dj
from dsmjax.generation.network import ScoreNetwork, _on_unit_scale
from dsmjax.simulation.draws import draw
from dsmjax.simulation.simulate import simulate

DATA, LAM = dj.HiddenManifold(0.5), 1e-3
SAVED = Path(__file__).parent / "saved" / "network-format-1.npz"


@pytest.fixture(scope="module")
def x():
    return draw(DATA, d=16, key=7).samples(32)


def fresh(activation="relu"):
    return ScoreNetwork.random(activation, d=16, p=48, t=0.1, key=7)


@pytest.mark.parametrize("m", [math.inf, 2])
def test_a_fit_has_the_errors_that_simulate_reports(x, m):
    at = {"t": 0.1, "psi_n": 2.0, "psi_p": 3.0, "lam": LAM, "m": m}
    reported = simulate(DATA, "relu", d=16, key=7, seeds=3, **at)
    network, z = fresh().fit(x, lam=LAM, m=m), np.random.default_rng(0).normal(size=(64_000, 16))
    held_out = draw(DATA, d=16, key=7).held_out(len(z))
    np.testing.assert_allclose(network.loss(held_out, z), reported.test[0], rtol=0.01)
    if m == math.inf:
        train = network.loss(np.tile(x, (2000, 1)), z)
    else:
        train = network.train(x, optax.sgd(0.0), steps=m, lam=0.0, m=m)[1].mean()
    np.testing.assert_allclose(train, reported.train[0], rtol=0.01 if m == math.inf else 1e-10)


def distance(network, target):
    return np.linalg.norm(network.A - target.A) / np.linalg.norm(target.A)


def test_adam_on_fresh_noise_reaches_the_closed_form(x):
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, 8000))
    trained, losses = fresh().train(x, optimiser, steps=8000, lam=0.02, batch_size=256)
    assert distance(trained, fresh().fit(x, lam=0.02)) < 0.02
    assert losses.shape == (8000,) and losses[-100:].mean() < 0.6 * losses[0]


def test_lbfgs_on_fixed_noise_reaches_the_closed_form(x):
    trained, _ = fresh().train(x, optax.lbfgs(), steps=400, lam=LAM, m=2, batch_size=64)
    assert distance(trained, fresh().fit(x, lam=LAM, m=2)) < 1e-4


def test_training_in_parts_equals_training_at_once(x, tmp_path):
    options = dict(lam=LAM, batch_size=7)
    whole, losses = fresh().train(x, sgd := optax.sgd(1.0), steps=6, **options)
    fresh().train(x, sgd, steps=3, **options)[0].save(tmp_path / "half")
    resumed, later = ScoreNetwork.load(tmp_path / "half").train(x, sgd, steps=3, **options)
    np.testing.assert_allclose(later, losses[3:], rtol=1e-12)
    assert distance(resumed, whole) < 1e-12


def test_a_failed_fit_raises_or_under_jit_is_nan(x):
    with pytest.raises(ValueError, match="singular"):
        fresh().fit(x, lam=0.0, m=1)
    assert np.isnan(jax.jit(lambda lam: fresh().fit(x, lam=lam, m=1).A)(0.0)).all()


@pytest.mark.parametrize(("scale", "offset"), [(72, 128), (0.3, 0.5), (1e-2, 0), (1e3, 0), (1, 2)])
def test_data_off_the_unit_scale_is_refused(x, scale, offset):
    raw = scale * x + offset
    with pytest.raises(ValueError, match="scale it to about 1"):
        fresh().fit(raw, lam=LAM)
    with pytest.raises(ValueError, match="scale it to about 1"):
        fresh().train(raw, optax.sgd(1.0), steps=1, lam=LAM)
    assert np.isfinite(fresh().fit(dj.Dataset(raw).rows, lam=LAM).A).all()
    assert np.isnan(jax.jit(_on_unit_scale)(raw)).all()


@pytest.mark.parametrize("data", [DATA, dj.HiddenManifold(0.25, "relu")], ids=repr)
def test_drawn_data_is_on_the_unit_scale_however_few(data):
    for key in range(20):
        samples = np.asarray(draw(data, d=16, key=key).samples(500))
        for n in (1, 2, 8, 500):
            np.testing.assert_array_equal(_on_unit_scale(samples[:n]), samples[:n])


def test_an_optimiser_means_what_it_means_at_the_call(x):
    rate = np.ones(())
    optimiser = optax.sgd(lambda _: rate)
    first = fresh().train(x, optimiser, steps=1, lam=LAM)[0].A
    rate = 2 * rate
    np.testing.assert_allclose(fresh().train(x, optimiser, steps=1, lam=LAM)[0].A, 2 * first)


def test_bad_arguments_are_refused(x):
    for call, message in [
        (lambda: fresh()(np.ones(3)), r"shape \(..., 16\)"),
        (lambda: fresh().with_weights(fresh().W), r"A must have shape \(d, p\)"),
        (lambda: fresh().loss(x, x, lam=-1.0), "lam must be in"),
        (lambda: fresh().fit(x.T, lam=1.0), r"shape \(n, 16\)"),
        (lambda: fresh().fit(x * np.nan, lam=1.0), "is nan"),
        (lambda: fresh().fit(x, lam=[1, 2]), "lam must be one number"),
        (lambda: fresh().train(x, optax.adam, steps=1, lam=0.0), "optimiser must be"),
        (lambda: ScoreNetwork.random("relu", d=10**6, p=10**7, t=1.0, key=0), "GB of memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "activation",
    ["tanh", dj.leaky_relu(0.3), dj.hermite([0, 1, 0.5]), dj.nonlinearity("abs", raw_scale=True)],
    ids=repr,
)
def test_a_saved_network_loads(tmp_path, x, activation):
    network = fresh(activation).with_weights(fresh().W.T)
    network.save(tmp_path / "net")
    loaded = ScoreNetwork.load(tmp_path / "net")
    np.testing.assert_array_equal(loaded(x), network(x))
    assert repr(loaded) == repr(network) and loaded.noise.state == network.noise.state


def test_an_activation_of_ones_own_is_asked_for_and_checked(tmp_path, x):
    network, path = fresh(jnp.sin).with_weights(fresh().W.T), tmp_path / "net.npz"
    network.save(path)
    np.testing.assert_array_equal(ScoreNetwork.load(path, jnp.sin)(x), network(x))
    with pytest.raises(ValueError, match="pass it as activation="):
        ScoreNetwork.load(path)
    with pytest.raises(ValueError, match="other values"):
        ScoreNetwork.load(path, "tanh")


def test_a_file_of_the_first_format_opens():
    network, point = ScoreNetwork.load(SAVED), np.array([0.5, -1.0, 2.0])
    with np.load(SAVED) as saved:
        features = np.maximum(saved["W"] @ point / 3**0.5, 0) - (2 * math.pi) ** -0.5
        expected = saved["A"] @ features / math.sqrt(4 * (0.5 - 0.5 / math.pi))
    assert repr(network) == "ScoreNetwork(relu, d=3, p=4, t=0.25)"
    np.testing.assert_allclose(network(point), expected, rtol=1e-13)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    path = tmp_path / "net.npz"
    path.write_bytes(SAVED.read_bytes())
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        fresh().save(path)
    assert path.read_bytes() == SAVED.read_bytes() and list(tmp_path.iterdir()) == [path]


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "net.npz"
    with np.load(SAVED) as archive:
        saved = dict(archive)
    for changes, message in [
        ({"format_version": 2}, "format version 2"),
        ({"A": saved["W"]}, "damaged"),
        ({"W": np.array([{"needs": "pickle"}])}, "damaged"),
    ]:
        np.savez(path, **saved | changes)
        with pytest.raises(ValueError, match=message):
            ScoreNetwork.load(path)
    for content in (b"", b"text", SAVED.read_bytes()[:300]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved ScoreNetwork"):
            ScoreNetwork.load(path)
