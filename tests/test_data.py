"""The samples of each kind of data."""

import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import dsmjax as dj
from dsmjax.simulation.draws import draw

X = np.random.default_rng(0).integers(0, 50, (40, 4))
REPEATED = np.repeat(np.random.default_rng(0).normal(size=(60, 16)), 5, axis=0)


@pytest.mark.parametrize(
    "data",
    [dj.HiddenManifold(0.5), dj.HiddenManifold(0.5, "relu"), dj.Gaussian.power_law(1.0)],
    ids=["linear", "folded", "gaussian"],
)
def test_samples_have_the_stated_covariance(data):
    drawn = draw(data, d=8, key=0)
    x, held_out = np.asarray(drawn.samples(100_000)), np.asarray(drawn.held_out(100_000))
    scales = np.sqrt(np.outer(x.var(0), x.var(0)))
    for rows in (x, held_out):
        assert (np.abs(np.cov(rows.T) - drawn.covariance) < 0.03 * scales).all()
    assert (np.abs(x.T @ (held_out - held_out.mean(0)) / len(x)) < 0.02 * scales).all()
    np.testing.assert_allclose(drawn.samples(5), x[:5], atol=1e-14)


def test_a_manifold_has_its_dimension_and_unit_variance():
    drawn = draw(dj.HiddenManifold(0.3), d=200, key=0)
    assert drawn.D == np.linalg.matrix_rank(drawn.samples(300)) == 60
    assert np.trace(drawn.covariance) / 200 == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (dj.Gaussian(), [1, 1, 1, 1]),
        (dj.Gaussian([1e-12, 3, 0, 1]), [3, 1, 1e-12, 0]),
        (dj.Gaussian([6, 0, 2], [1, 2, 1]), [3, 1, 0, 0]),
        (dj.Gaussian([5, 0, 1], [1, 0, 3]), [2.5, 0.5, 0.5, 0.5]),
        (dj.Gaussian.subspace(0.375), [8 / 3, 4 / 3, 0, 0]),
    ],
)
def test_a_spectrum_is_shared_out_among_the_coordinates(data, expected):
    np.testing.assert_allclose(draw(data, d=4, key=0).covariance, np.diag(expected), rtol=1e-11)


def test_samples_are_differentiable_in_a_spectrum_with_zeros():
    def variance(top):
        return draw(dj.Gaussian([top, 1.0, 0.0, 0.0]), d=4, key=0).covariance[0, 0]

    assert jax.jit(jax.grad(variance))(3.0) == pytest.approx(4 / (3 + 1) ** 2)


def test_a_dataset_is_shuffled_and_split():
    data = dj.Dataset(np.arange(60.0).reshape(30, 2))
    drawn = draw(data, key=0)
    both = np.concatenate([drawn.samples(20), drawn.held_out(10)])
    np.testing.assert_array_equal(np.sort(both, axis=0), data.rows)
    assert (both[:20] != data.rows[:20]).any()
    assert (both[:20] != draw(data, key=0, seed=1).samples(20)).any()
    with pytest.raises(ValueError, match="at most the 30 rows"):
        drawn.samples(31)


def test_a_draw_needs_one_manifold():
    with pytest.raises(ValueError, match="psi_D must be one number"):
        draw(dj.HiddenManifold([0.25, 0.5]), d=8, key=0)


@jax.jit
def traced(x):
    data = dj.Dataset(x)
    return data.rows, data.mean, data.scale, data.eigenvalues


@pytest.mark.parametrize(
    ("unit", "offset"),
    [
        (1e-200, 0),
        (1e200, 0),
        (1, 1_700_000_000_123_456_789),
        (1, -(2**62)),
        (1.0, [0, 2.0**52, 0, -1e15, 1700000000123456]),
        (1e-200, [0, 0, 0, 0, 1e200]),
    ],
)
def test_a_dataset_ignores_units_offsets_and_constant_columns(unit, offset):
    plain = np.c_[X, np.zeros(len(X), int)]
    x, scale = unit * plain + offset, plain.var(0).mean() ** 0.5
    spectrum = np.linalg.svdvals(plain - plain.mean(0)) ** 2 / len(X) / scale**2
    data = dj.Dataset(x)
    for found in (data.rows, data.mean, data.scale, data.eigenvalues), traced(x):
        np.testing.assert_allclose(found[0], (plain - plain.mean(0)) / scale, atol=1e-13)
        np.testing.assert_allclose(found[1], unit * plain.mean(0) + offset, rtol=1e-13)
        np.testing.assert_allclose(found[2], unit * scale, rtol=1e-13)
        np.testing.assert_allclose(found[3], spectrum, atol=1e-13)


def test_the_scale_has_the_derivative_of_a_standard_deviation():
    x = X + np.array([0, 1e9, 0, 0])
    slope = jax.jit(jax.grad(lambda x: dj.Dataset(x).scale))(x)
    np.testing.assert_allclose(slope, (X - X.mean(0)) / X.size / X.var(0).mean() ** 0.5, atol=1e-15)


def test_timestamps_beside_floats_keep_their_digits():
    frame = pd.DataFrame({"a": X[:, 0] / 4, "time": X[:, 1] + 1_700_000_000_123_456_789})
    np.testing.assert_allclose(dj.Dataset(frame).rows, dj.Dataset(X[:, :2] / [4, 1]).rows)


WAYS_IN = [dj.Dataset, dj.predict, dj.EmpiricalScore, lambda x: dj.GaussianScore(np.eye(4))(1.0, x)]
HOLED = np.where(np.arange(160).reshape(40, 4) == 14, -9999, X)


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.masked_equal(HOLED, -9999), r"index \[3, 2\] is masked"),
        (pd.DataFrame(HOLED, dtype="Int64").replace(-9999, pd.NA), "row 3, column 3 .* missing"),
        (pd.DataFrame(X, columns=["a", "b", "c", "label"]), "column 4 .* an index or a label"),
        (pd.DataFrame(X[:, :3]).assign(day=pd.Timestamp(0)), "column 4 .* is not a number"),
    ],
)
def test_every_way_in_refuses_the_same_things(way_in, x, message):
    with pytest.raises(ValueError, match=message):
        way_in(x)


@pytest.mark.parametrize("remedy", [r"pass (x\.drop\(.*?\))", r"set (x\.attrs.*?= \[.*?\])"])
def test_the_advice_on_a_data_frame_settles_one_column_at_a_time(remedy):
    table = np.c_[np.arange(40), X, X[:, 0] % 2]
    scope = {"x": pd.DataFrame(table, columns=["id", 0, 1, 2, 3, "label"])}
    scope["x"].loc["Total"] = table.sum(0)
    for name in ("id", "label"):
        with pytest.raises(ValueError, match=f"'{name}'.* looks like") as error:
            dj.Dataset(scope["x"])
        exec(re.search(remedy, str(error.value))[1].replace("x.drop", "x = x.drop"), scope)
    expected = dj.Dataset(X if "drop" in remedy else table)
    np.testing.assert_allclose(dj.Dataset(scope["x"]).rows, expected.rows)


def test_arrays_need_no_pandas():
    code = "import sys, dsmjax; dsmjax.Dataset([[1], [2]]); sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(12))
def test_no_copy_of_a_training_row_is_held_out(seed):
    rng = np.random.default_rng(seed)
    x = X[rng.choice(40, 40, p=rng.dirichlet(np.ones(40)))] if seed % 3 else np.tile(X[:10], (4, 1))
    data, count = dj.Dataset(x), int(rng.integers(1, 21))
    most = int(data.most_training(count))
    assert most > 40 - count - np.unique(x, axis=0, return_counts=True)[1].max()
    drawn = draw(data, key=seed, test_samples=count)
    training, held_out = (np.asarray(y) for y in (drawn.samples(most), drawn.held_out(count)))
    assert not (training[:, None] == held_out[None]).all(2).any()
    for take, too_many in (drawn.samples, most + 1), (drawn.held_out, count + 1):
        with pytest.raises(ValueError, match="no copy of a training row"):
            take(too_many)


def test_repeated_rows_do_not_flatter_the_test_error():
    def run(x, psi_n=12):
        at = {"t": 0.05, "psi_p": 30, "lam": 1e-4, "seeds": 1, "key": 0}
        return dj.simulate(dj.Dataset(x), "relu", psi_n=psi_n, **at)

    assert run(REPEATED).test.item() > 2
    lopsided = np.r_[REPEATED[:220], np.zeros((80, 16))]
    with pytest.raises(ValueError, match="60 are held out .* 79 may be copies.* at most 10.06"):
        run(lopsided)
    assert run(lopsided, 10.06).ok.all()
    with pytest.raises(ValueError, match="samples must be at most 110, for two sets"):
        dj.gaussian_equivalence(dj.Dataset(lopsided), "relu", t=0.1, key=0)
    under_jit = jax.jit(run)
    np.testing.assert_allclose(under_jit(REPEATED).test, run(REPEATED).test, rtol=1e-6)
    assert not under_jit(lopsided).ok.any()
