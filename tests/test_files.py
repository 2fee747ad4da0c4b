import csv
import errno
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import dsmjax as dj

SAVED = Path(__file__).parent / "saved"
AT = dict(t=[0.01, 0.1], psi_n=4.0, psi_p=[0.5, 4.0, 9.0], lam=1e-3)


@pytest.mark.parametrize(
    ("data", "activation", "more"),
    [
        (
            dj.HiddenManifold([0.2, 0.5], dj.quadratic_fold(1 / 3)),
            dj.hermite([0, 1, 0.1]),
            {"outputs": ["test"]},
        ),
        (dj.Gaussian(), dj.nonlinearity(dj.leaky_relu(0.2), raw_scale=True), {}),
        (dj.Gaussian.power_law(1.0, 10_000), "tanh", {}),
        (
            dj.HiddenManifold(0.3),
            "relu",
            dict(t=0.1, psi_n=2, psi_p=[1, 3], seeds=3, sim_d=10, key=jax.random.key(5)),
        ),
    ],
)
def test_a_saved_sweep_opens_whole_and_reruns(data, activation, more, tmp_path):
    result = dj.sweep(data, activation, **AT | more)
    dj.save(result, tmp_path / "result.nc")
    plain = xr.load_dataset(tmp_path / "result.nc")
    xr.testing.assert_equal(plain, result)
    assert plain.attrs["format_version"] == 1 and plain.attrs["jax_version"] == jax.__version__
    xr.testing.assert_allclose(dj.rerun(dj.load(tmp_path / "result.nc")), result, rtol=1e-12)


def test_a_rerun_needs_the_same_own_function_and_rows(tmp_path):
    def bent(x):
        return jnp.tanh(x) + x

    rows = np.random.default_rng(0).normal(size=(30, 3))
    dj.save(dj.sweep(dj.Dataset(rows), bent, **AT), tmp_path / "result.nc")
    saved = dj.load(tmp_path / "result.nc")
    assert "jnp.tanh(x) + x" in saved.attrs["activation_source"]
    xr.testing.assert_equal(dj.rerun(saved, data=dj.Dataset(rows), activation=bent), saved)
    for given, message in [
        ({}, "pass it as activation="),
        ({"activation": bent}, "pass them as data="),
        ({"activation": bent, "data": dj.Dataset(rows[1:])}, "another eigenvalues"),
    ]:
        with pytest.raises(ValueError, match=message):
            dj.rerun(saved, **given)


def test_format_1_still_opens_and_reruns():
    saved = dj.load(SAVED / "sweep-format-1.nc")
    assert saved.sim_test.shape == (3, 2) and saved.attrs["activation"] == "relu"
    xr.testing.assert_allclose(dj.rerun(saved), saved, rtol=1e-6)


def test_a_prediction_of_format_1_still_opens_whole():
    saved = dj.load(SAVED / "prediction-format-1.nc")
    xr.testing.assert_identical(saved, xr.load_dataset(SAVED / "prediction-format-1.nc"))
    assert saved.attrs["rows_shape"].tolist() == [200, 4] and saved.attrs["t"] == 0.1
    assert saved.gap.notnull().any() and saved.varied.values.tolist() == ["n", "p"]
    assert dj.plot_prediction(saved, figure=Figure()).axes[0].lines


def as_early_file(result):
    attrs = {k: x for k, x in result.attrs.items() if k not in ("axes", "settings_sha256")}
    return result.drop_attrs().assign_attrs(attrs)


@pytest.mark.parametrize("age", [lambda result: result, as_early_file])
@pytest.mark.parametrize(
    "more", [{"m": [1, 4]}, {"d": [20, 50]}, {"tau": [1, 9]}, {"psi_n": None, "eps": [0.01, 0.1]}]
)
def test_a_selection_reruns_as_itself_or_is_refused(more, age):
    result = age(dj.sweep(dj.HiddenManifold([0.3, 0.6]), "relu", **AT | more))
    for name in result.coords:
        part = result.isel({name: -1}, missing_dims="ignore")
        xr.testing.assert_allclose(dj.rerun(part), part, rtol=1e-9)
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            dj.rerun(part.drop_vars(name))


def test_selected_seeds_rerun_as_themselves():
    at = dict(t=0.1, psi_n=2, psi_p=[1, 3], lam=1e-3, seeds=3, sim_d=10)
    result = dj.sweep(dj.HiddenManifold(0.3), "relu", **at)
    for part in result.sel(seed=1), result.sel(seed=[2, 0]):
        xr.testing.assert_allclose(dj.rerun(part), part, rtol=1e-12)
    with pytest.raises(ValueError, match="lost its coordinate seed"):
        dj.rerun(result.sel(seed=1, drop=True))


@pytest.mark.parametrize("age", [lambda result: result, as_early_file])
def test_edited_settings_are_refused_but_notes_are_not(age):
    result = age(dj.sweep(dj.HiddenManifold(0.3), "relu", **AT))
    xr.testing.assert_equal(dj.rerun(result.assign_attrs(note="mine")), result)
    for edit in {"activation": "tanh"}, {"raw_scale": 1}:
        with pytest.raises(ValueError, match="edited"):
            dj.rerun(result.assign_attrs(edit))
    del result.attrs["fold"]
    with pytest.raises(ValueError, match="attributes intact"):
        dj.rerun(result)


def test_a_flipped_bit_is_noticed_anywhere(tmp_path):
    result, path = dj.sweep(dj.HiddenManifold(0.3), "relu", **AT), tmp_path / "result.nc"
    dj.save(result, path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    known = b"relu", *(result[name].values.tobytes() for name in ("lam", "psi_p", "test"))
    for place in [*rng.integers(len(whole) - 64, size=200), *map(whole.index, known)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            dj.load(path)
    with pytest.raises(OSError):  # The last flip is in an array, which HDF5 itself checks.
        xr.load_dataset(path)


@pytest.mark.parametrize("save", [dj.save, xr.Dataset.to_netcdf])
def test_an_edited_result_is_not_damaged(save, tmp_path):
    path = tmp_path / "result.nc"
    dj.save(dj.sweep(dj.HiddenManifold(0.3), "relu", **AT), path)
    saved = dj.load(path)
    doubled = saved.assign(test=2 * saved.test)
    doubled.to_netcdf(path, mode="a")
    xr.testing.assert_equal(dj.load(path), doubled)
    labelled = saved.assign_coords(label=("t", ["early", "late"]))
    for edited in doubled, labelled, saved.isel(psi_p=[1]), saved.isel(t=0, psi_p=0):
        save(edited, path)
        xr.testing.assert_equal(dj.load(path), edited)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset().to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    for name, message in [
        ("text", "not a NetCDF"),
        ("foreign", "not written by"),
        ("new", "newer"),
    ]:
        with pytest.raises(ValueError, match=message):
            dj.load(tmp_path / f"{name}.nc")


def test_csv_holds_every_digit(tmp_path):
    result = dj.sweep(dj.HiddenManifold(0.3), "relu", **AT)
    dj.save(result, tmp_path / "result.csv")
    rows = list(csv.DictReader((tmp_path / "result.csv").read_text().splitlines()))
    assert len(rows) == 6
    for row in rows:
        point = result.sel(t=float(row["t"]), psi_p=float(row["psi_p"]))
        assert float(row["score"]) == point.score and float(row["lam"]) == 1e-3


@pytest.mark.parametrize("name", ["result.nc", "result.csv"])
def test_a_failed_save_leaves_the_old_file(name, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / name).write_text("precious")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        dj.save(dj.sweep(dj.HiddenManifold(0.3), "relu", **AT), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
