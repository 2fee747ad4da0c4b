import io
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import dsmjax as dj
from dsmjax.cli import app, main
from dsmjax.study.predict import _around, describe_gap

ROWS, D = load_digits().data, 64
SETTINGS = {"t": 0.2, "lam": 0.01, "seeds": 2, "sim_n": 320, "sim_p": 256}
NAME = "$x_$ a.csv"  # As mathtext, this would not parse.


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("predict") / NAME
    np.savetxt(path, ROWS, fmt="%d", delimiter=";")
    return path


@pytest.fixture(scope="module")
def result(path):
    return dj.predict(path, **SETTINGS)


def run(*arguments):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    return CliRunner().invoke(
        app, ["predict", *map(str, arguments), *flags], catch_exceptions=False
    )


def test_the_curves_cross_at_the_largest_simulation(result):
    by_n, by_p = result.sel(varied="n"), result.sel(varied="p")
    assert (by_n.p == 256).all() and (by_p.n == 320).all() and not result.status.any()
    assert by_n.n.max() > len(ROWS) and (result.psi_n * D).round().equals(result.n.astype(float))
    for name in ("test", "best_lam", "best_tau", "sim_test_mean"):
        assert by_n[name][by_n.n == 320].item() == pytest.approx(by_p[name][by_p.p == 256].item())
    assert result.sim_test_mean.where((result.n > 320) | (result.p > 256)).isnull().all()


def test_the_digits_are_predicted_better_at_finite_size(result):
    finite, limit = (float(abs(result[name]).median()) for name in ("gap", "gap_limit"))
    assert result.gap.count() >= 8 and finite < limit
    assert f"finite size median {finite:.1%}" in describe_gap(result)
    assert "Gaussian" in result.attrs["score_relative_to"]


def test_each_simulated_point_is_in_its_place(result):
    points = result.stack(all=("varied", "point")).dropna("all", subset=["gap"])
    ns, ps = np.unique(points.n).tolist(), np.unique(points.p).tolist()
    at = {"t": 0.2, "lam": 0.01, "psi_n": np.c_[ns] / D, "psi_p": np.r_[ps] / D}
    grid = dj.simulate(dj.Dataset(ROWS), "relu", key=0, seeds=2, **at).mean.test
    expected = [grid[ns.index(n), ps.index(p)] for n, p in np.c_[points.n, points.p]]
    np.testing.assert_allclose(points.test / (1 + points.gap), expected, rtol=1e-10)


def test_the_theory_is_that_of_the_rows_spectrum(result):
    data = dj.Gaussian(np.linalg.svdvals(ROWS - ROWS.mean(0)) ** 2)
    at = {"t": 0.2, "lam": 0.01, "psi_n": result.psi_n.values, "psi_p": result.psi_p.values}
    curve = dj.learning_curve(data, "relu", d=np.reshape([D, np.inf], (2, 1, 1)), **at)
    np.testing.assert_allclose([result.score, result.score_limit], curve.score, rtol=1e-8)
    assert (result.best_lam_test <= result.test + 1e-12).all()
    assert (result.best_tau_test <= result.test_limit + 1e-12).all()


@pytest.mark.parametrize("count", [1, 2, 13, 60_000, 10**12])
def test_counts_are_distinct_and_hold_the_crossing(count):
    counts = _around(count, min(count, 3) / 8, 8 * count)
    assert count in counts and counts[0] >= 1 and (np.diff(counts) > 0).all()


def test_a_crossing_too_large_to_simulate_is_reported():
    with pytest.warns(UserWarning, match="nothing was simulated"):
        result = dj.predict(ROWS, n=10**6, p=10**6)
    assert np.isfinite(result.test).all() and "Not checked" in describe_gap(result)
    assert len(dj.plot_prediction(result, figure=Figure()).axes) == 8


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (dj.Gaussian(), {}, "needs real samples"),
        (ROWS, {"t": [0.1, 1]}, "t must be one number"),
        (ROWS, {"t": 500}, "t is a time, not a step number"),
        (ROWS, {"lam": -1}, "lam must be in"),
        (ROWS, {"n": 2.5}, "n must be a whole number"),
        (ROWS, {"p": 1e20}, "p must be at most"),
        (ROWS, {"seeds": -1}, "seeds must be at least 0"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        dj.predict(data, **options)


def test_a_transposed_table_draws_a_warning():
    with pytest.raises(UserWarning, match="64 rows .* 1,797 dimensions"):
        dj.predict(ROWS.T)


def test_the_plot_shows_the_result_and_the_file_name_as_text(result):
    figure = dj.plot_prediction(result, figure=Figure())
    figure.draw_without_rendering()
    assert NAME in figure.get_suptitle() and describe_gap(result) in figure.get_suptitle()
    drawn = [line.get_xydata() for line in figure.axes[1].lines]
    by_p = result.sel(varied="p")
    for name in ("test", "test_limit", "sim_test_mean"):
        assert any(np.array_equal(x, np.c_[by_p.p, by_p[name]], equal_nan=True) for x in drawn)
    assert "relative to the\nGaussian" in figure.axes[2].get_ylabel()


def test_the_command_prints_and_saves_the_same_result(result, path, tmp_path):
    outputs = [tmp_path / f"out.{suffix}" for suffix in ("nc", "csv", "png")]
    done = run(path, *(f"--out={x}" for x in outputs))
    assert done.exit_code == 0 and describe_gap(result) in done.output and "nan" not in done.output
    assert f"{result.test[0, 0].item():.6g}" in done.output
    xr.testing.assert_equal(dj.load(outputs[0]), result)
    table = np.genfromtxt(outputs[1], delimiter=",", names=True)
    np.testing.assert_array_equal(table["best_lam"], result.best_lam.values.ravel())
    assert outputs[2].read_bytes().startswith(b"\x89PNG")


def test_the_command_passes_on_file_options_and_protects_its_input(path):
    with pytest.raises(ValueError, match="no column 'age'"):
        run(path, "--drop", "age")
    with pytest.raises(ValueError, match="would overwrite the data"):
        run(path, "--out", path)


@pytest.mark.parametrize("value", [0.0, -1.0, np.inf, np.nan])
def test_the_plot_needs_no_positive_value(result, value):
    blank = result.assign(
        {name: xr.full_like(x, value) for name, x in result.items() if "best" in name}
    )
    figure = dj.plot_prediction(blank, figure=Figure())
    figure.draw_without_rendering()
    assert [ax.get_yscale() for ax in figure.axes[::2]] == ["log", "log", "linear", "linear"]


def test_the_command_prints_in_any_encoding(path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1")
    (file := tmp_path / "ψ.csv").write_bytes(path.read_bytes())
    assert main(["predict", str(file), "--seeds=0", f"--out={tmp_path / 'out.csv'}"]) == 0
    assert output.getvalue().startswith(rb"\u03c8.csv: 1,797 rows, d = 64, relu, t = 0.1, lam = ")
