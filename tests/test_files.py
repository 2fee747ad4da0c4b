import csv
import errno
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import dsmjax as dj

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
    saved = dj.load(Path(__file__).parent / "saved" / "sweep-format-1.nc")
    assert saved.sim_test.shape == (3, 2) and saved.attrs["activation"] == "relu"
    xr.testing.assert_allclose(dj.rerun(saved), saved, rtol=1e-6)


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
