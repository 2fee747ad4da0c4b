import os
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import compilations

import dsmjax as dj
from dsmjax.execution import progress as bars
from dsmjax.execution import threads
from dsmjax.execution.jobs import Job

DATA = dj.HiddenManifold([0.2, 0.6])
AT = dict(t=[0.01, 0.1, 1.0], psi_n=4.0, psi_p=[0.5, 4.0, 9.0, 30.0], lam=1e-3)


def broadcast(function, data, activation, result, **numbers):
    """`function` on the grid of a sweep's `result`, by plain broadcasting."""
    dims = result.status.dims
    grids = dict(zip(dims, np.ix_(*(result[name].values for name in dims)), strict=True))
    if "psi_D" in grids:
        data = dj.HiddenManifold(grids.pop("psi_D"), data.fold)
    return function(data, activation, **numbers | grids)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 60))
def test_chunks_tile_the_grid_in_order(shape, most):
    whole, next_point = np.arange(np.prod(shape)).reshape(shape), 0
    for chunk in Job("", tuple(shape), most, dict).chunks():
        assert chunk.start == next_point and 0 < chunk.size <= most
        next_point += chunk.size
        assert_array_equal(chunk.part_of(whole).ravel(), np.arange(chunk.start, next_point))
    assert next_point == whole.size


@pytest.mark.parametrize("sizes", [(3, 4, 5), (7, 101, 53), (40_000, 1, 1)])
def test_a_sweep_equals_the_broadcast_call(sizes):
    t, psi_n, psi_p = (np.geomspace(0.01, 8, size) for size in sizes)
    result = dj.sweep(DATA, "tanh", t=t, psi_n=psi_n, psi_p=psi_p, lam=1e-4)
    assert result.test.dims == ("t", "psi_D", "psi_n", "psi_p") and result.lam == 1e-4
    expected = broadcast(dj.learning_curve, DATA, "tanh", result, lam=1e-4)
    for name in ("test", "train", "score", "exact_test"):
        assert_allclose(result[name], getattr(expected, name), rtol=1e-12, atol=1e-13)
    assert result.ok.all() and result.attrs["failed"] == 0


def test_a_new_grid_or_activation_compiles_nothing():
    dj.sweep(DATA, "relu", **AT), dj.nonlinearity("gelu")
    with compilations() as compiled:
        dj.sweep(dj.HiddenManifold(0.1), "sign", t=1, psi_n=2, psi_p=3, lam=0)
        dj.sweep(DATA, "gelu", **AT | {"psi_n": np.geomspace(1, 9, 5000), "psi_D": [0.1, 0.5, 1]})
    assert not compiled


def test_host_memory_is_the_results_plus_a_constant():
    dj.sweep(DATA, "relu", **AT)
    tracemalloc.start()
    result = dj.sweep(DATA, "relu", **AT | {"psi_n": np.geomspace(1, 9, 200_000)}, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes > 150e6 and peak < result.nbytes + 10e6 + 6e6 * threads._core_count()


def test_a_folded_sweep_has_the_replica_score():
    data = dj.HiddenManifold([0.2, 0.6], dj.quadratic_fold(0.05))
    result = dj.sweep(data, "relu", **AT)
    expected = broadcast(dj.learning_curve, data, "relu", result, **AT)
    assert_allclose(result.score, expected.score, rtol=1e-7)
    assert "score" not in dj.sweep(data, "relu", outputs=["test"], **AT)


@pytest.mark.parametrize(
    ("function", "numbers", "names"),
    [
        (
            dj.learning_curve,
            AT | {"m": [1, 3, np.inf], "d": [80, np.inf]},
            ["test", "bias", "variance"],
        ),
        (dj.training_curve, AT | {"tau": [0.1, 100]}, ["test", "train", "score"]),
        (
            dj.sample_complexity,
            dict(t=0.1, psi_p=[30, 300], lam=1e-3, eps=[0.02, 5]),
            ["psi_n", "floor"],
        ),
    ],
)
def test_the_other_theories_sweep_too(function, numbers, names):
    data = dj.Gaussian([3, 1, 0])
    result = dj.sweep(data, "relu", outputs=names, **numbers)
    expected = broadcast(function, data, "relu", result, **numbers)
    for name in names:
        assert_allclose(result[name], getattr(expected, name), rtol=1e-9)


def test_simulations_in_a_sweep_equal_simulate():
    at = dict(t=0.1, psi_n=[2.0, 3.0], psi_p=[0.5, 2.0], lam=1e-2)
    data = dj.HiddenManifold(0.5, dj.quadratic_fold(0.05))
    result = dj.sweep(data, "relu", seeds=10, sim_d=10, key=3, **at)
    direct = dj.simulate(data, "relu", d=10, key=3, seeds=10, **at | {"psi_n": 3.0})
    row = result.sel(psi_n=3.0)
    assert row.sim_test.dims == ("seed", "psi_p") and row.sim_n == 30 and row.sim_D == 5
    assert_allclose(row.sim_test, direct.test, rtol=1e-9)
    assert_allclose(row.sim_train_stderr, direct.stderr.train, rtol=1e-7)
    score = (direct.test - dj.exact_score(data, t=0.1).test) / -jnp.expm1(-0.2)
    assert_allclose(row.sim_score, score, rtol=1e-7)
    assert "replica" in result.attrs["sim_score_note"]


def test_failed_points_are_counted_and_spoil_no_others():
    with pytest.warns(RuntimeWarning, match="8 of 16 points failed: too far outside"):
        result = dj.sweep(DATA, "relu", **AT | {"t": [1e-30, 0.1]})
    assert result.attrs["failed"] == 8 and result.test[0].isnull().all() and not result.ok[0].any()
    xr.testing.assert_equal(result.sel(t=0.1), dj.sweep(DATA, "relu", **AT).sel(t=0.1))


def test_a_long_run_shows_progress_unless_told_not_to(monkeypatch, capsys):
    monkeypatch.setattr(bars, "QUIET_SECONDS", 0)
    for progress in (True, False):
        dj.sweep(DATA, "relu", **AT | {"psi_n": np.geomspace(1, 9, 5000)}, progress=progress)
        assert ("points" in capsys.readouterr().err) == progress


def test_chunks_are_spread_over_devices(tmp_path):
    script = """
import jax, numpy as np, dsmjax as dj
from dsmjax.execution import compiled
used, errors = set(), compiled._on_columns
def spy(*arguments):
    values = errors(*arguments)
    used.update(values["test"].devices())
    return values
compiled._on_columns = spy
result = dj.sweep(dj.Gaussian(), "relu", t=0.1, psi_n=4, psi_p=np.full(10**5, 9.0), lam=1e-3)
assert len(used) == 2 and np.ptp(result.test.values) == 0
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | flags, check=True)


def test_a_sweep_of_constants_runs_inside_jit():
    total = jax.jit(lambda: dj.sweep(DATA, "relu", **AT).test.values.sum())()
    assert total == dj.sweep(DATA, "relu", **AT).test.values.sum()


def test_a_result_without_a_coordinate_is_not_rerun():
    with pytest.raises(ValueError, match="lost its coordinate t"):
        dj.rerun(dj.sweep(DATA, "relu", **AT).drop_vars("t"))
