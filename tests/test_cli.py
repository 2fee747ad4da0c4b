import os
import subprocess
import sys

import numpy as np
import pytest
import references
import xarray as xr
from numpy.testing import assert_allclose

import dsmjax as dj
from dsmjax.cli import main
from dsmjax.execution.jobs import Job

CURVE = "curve --psi-D 0.3 --t 0.01,0.1 --psi-n 10 --psi-p log:1:100:5"


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dsmjax.cli._keep_compiled_programs", lambda: None)
    return lambda line: (main(line.split()), *capsys.readouterr())


def columns(text):
    header, *rows = (line.split() for line in text.splitlines())
    return dict(zip(header, np.array(rows, float).T, strict=True))


def test_curve_prints_the_reference_value(run):
    row = references.read("theory")[1]
    options = " ".join(f"--{n.replace('_', '-')} {row[n]}" for n in list(row)[2:7])
    status, out, err = run(f"curve --activation {row['activation']} {options}")
    assert (status, err) == (0, "")
    assert_allclose(columns(out)["test"], row["test"], rtol=1e-5)


def test_curve_writes_every_kind_of_file(run, tmp_path):
    assert run(f"{CURVE} --lam lin:0:1:3 --lam 7 -o a.csv -o a.nc -o a.png -o a.pdf") == (0, "", "")
    at = dict(t=[0.01, 0.1], psi_n=10, psi_p=np.geomspace(1, 100, 5), lam=[0, 0.5, 1, 7])
    xr.testing.assert_equal(dj.load("a.nc"), dj.sweep(dj.HiddenManifold(0.3), "relu", **at))
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 41
    assert (tmp_path / "a.png").read_bytes()[1:4] == b"PNG"
    assert (tmp_path / "a.pdf").read_bytes()[1:4] == b"PDF"


def test_complexity_prints_the_reference_values(run):
    status, out, _ = run("complexity --psi-D 0.1 --t 0.001 --psi-p 1000 --eps 0.1,0.002,1e-5,2")
    expected = [row["psi_n"] for row in references.read("sample_complexity")[3:]]
    assert status == 0
    assert_allclose(columns(out)["psi_n"], expected, rtol=1e-5)


def test_simulate_prints_means_and_sizes(run):
    _, out, _ = run(
        "simulate --psi-D 0.3 --t 0.1 --psi-n 2 --psi-p 1,3 --lam 0.01 --d 10 --seeds 3"
    )
    at = dict(d=10, key=0, seeds=3, t=0.1, psi_n=2, psi_p=[1, 3], lam=0.01)
    expected = dj.simulate(dj.HiddenManifold(0.3), "relu", **at)
    assert_allclose(columns(out)["sim_test_mean"], expected.mean.test, rtol=1e-5)
    assert columns(out)["sim_p"].tolist() == [10, 30]


def test_failed_points_are_reported(run):
    status, out, err = run(f"{CURVE} --t 1e-30")
    assert status == 1 and "5 of 15 points failed" in err
    assert np.isnan(columns(out)["test"]).sum() == 5


def test_one_figure_is_drawn(run, tmp_path):
    assert run("figures --only 3a --format pdf")[:2] == (0, f"figures{os.sep}figure-3a.pdf\n")
    assert (tmp_path / "figures" / "figure-3a.pdf").read_bytes()[1:4] == b"PDF"


@pytest.mark.slow
def test_figures_are_all_drawn(run, tmp_path):
    assert run("figures --d 30 --seeds 2 --psi-D 0.2,0.6")[0] == 0
    names = {path.name for path in (tmp_path / "figures").iterdir()}
    assert names == {f"figure-{name}.png" for name in ("1", "2a", "2b", "3a", "3b", "4")}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{CURVE} --lam -1", "lam must be in [0, inf), got -1"),
        (f"{CURVE} --psi-D 2", "psi_D must be in (0, 1]"),
        (f"{CURVE} --activation rleu", "unknown nonlinearity 'rleu'"),
        (f"{CURVE} --lam 1:2:3", "cannot read lam from '1:2:3'"),
        (f"{CURVE} --lam log:0:1:5", "needs positive, finite ends"),
        (f"{CURVE} --lam log:1:2:1e13", "GB of memory"),
        (f"{CURVE} --lam log:1:2:1e6 --m log:1:2:1e6", "a grid of"),
        (f"{CURVE} --eigenvalues 1,2", "either --psi-D"),
        (f"{CURVE} -o missing/a.csv", "cannot write missing/a.csv: No such file"),
        (f"{CURVE} -o a.xlsx", "must end in .csv"),
        (f"{CURVE} --lam log:1:2:50 --m 1,2,3 -o a.png", "too many to tell apart"),
        (f"{CURVE} --colour red", "No such option"),
        ("curve --t 0.1", "Missing option '--psi-n'"),
        ("figures --only 9", "there is no figure '9'"),
        ("figures --d 1000000", "GB of memory"),
        ("figures --out old.csv", "cannot make the folder old.csv"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(line, cause, run, monkeypatch, tmp_path):
    (tmp_path / "old.csv").write_text("precious")
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("work was started"))
    status, out, err = run(line + " -o old.csv" * line.startswith("curve"))
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def imported_by(line, cache):
    """The modules that a fresh process loads for a command, which must run without a warning."""
    script = "import sys; from dsmjax.cli import main; assert not main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, *line.split()]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=env, check=True, capture_output=True, text=True)
    assert "warning" not in done.stderr
    return set(done.stdout.split())


def test_help_imports_no_jax(tmp_path):
    for line in ("--help", "curve --help"):
        assert not {"jax", "numpy"} & imported_by(line, tmp_path)


def test_curve_imports_little_and_keeps_its_compiled_program_whole(tmp_path):
    assert not {"xarray", "pandas", "matplotlib", "optax"} & imported_by(CURVE, tmp_path)
    entry = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    imported_by(CURVE, tmp_path)
    assert entry.stat().st_size > 0.9 * len(whole)


def test_a_reader_that_stops_early_is_no_failure():
    line = "curve --psi-D 0.3 --t 0.1 --psi-n 10 --psi-p log:1:100:20000"
    command = [sys.executable, "-m", "dsmjax", *line.split()]
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        assert b"psi_p" in process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0
