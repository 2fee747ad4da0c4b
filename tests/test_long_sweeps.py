"""Interrupted, resumed and distributed sweeps equal an uninterrupted local one."""

import errno
import os
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import dsmjax as dj
from dsmjax.execution.checkpoint import Checkpoint
from dsmjax.execution.jobs import Job

DATA = dj.HiddenManifold(0.3)
AT = dict(t=[0.01, 0.1], psi_n=np.geomspace(1, 99, 400), psi_p=np.geomspace(1, 99, 400), lam=1e-3)
SIMULATED = dict(t=[0.05, 0.1, 0.2], psi_n=2, psi_p=[1, 3], lam=1e-2, seeds=3, sim_d=10)


def sweep(**options):
    return dj.sweep(DATA, "relu", progress=False, **AT | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def computed(monkeypatch):
    """The first point of each chunk that is computed from now on."""
    starts, run = [], Job.run
    monkeypatch.setattr(
        Job, "run", lambda self, chunk: starts.append(chunk.start) or run(self, chunk)
    )
    return starts


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_rerun_resumes_after_ctrl_c_or_a_full_disk(trouble, tmp_path, monkeypatch, computed):
    expected, savez, written = sweep(), np.savez, []
    chunks = len(computed)

    def fail_after_three(file, **values):
        written.append(file)
        if len(written) > 3:
            file.write(b"PK half a chunk")
            raise trouble
        savez(file, **values)

    with monkeypatch.context() as patch, pytest.raises(type(trouble)):
        patch.setattr(np, "savez", fail_after_three)
        sweep(checkpoint=tmp_path)
    saved = len(list(tmp_path.glob("*.npz")))
    computed.clear()
    xr.testing.assert_identical(sweep(checkpoint=tmp_path), expected)
    assert 0 < saved == chunks - len(computed) < chunks


def test_a_rerun_resumes_after_a_kill(tmp_path, computed):
    script = """
import os, signal, sys
from dsmjax.execution.checkpoint import Checkpoint
from test_long_sweeps import sweep
write = Checkpoint.write
def write_and_die(*arguments):
    write(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
Checkpoint.write = write_and_die
sweep(checkpoint=sys.argv[1])
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=os.path.dirname(__file__))
    assert run.returncode == -signal.SIGKILL
    resumed = sweep(checkpoint=tmp_path)
    remaining = len(computed)
    xr.testing.assert_identical(resumed, sweep())
    assert 0 < remaining < len(computed) - remaining


def test_a_damaged_chunk_is_computed_again(tmp_path, computed):
    expected = sweep(checkpoint=tmp_path)
    first, second, *_ = tmp_path.glob("*.npz")
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:5000] + b"flipped!" + second.read_bytes()[5008:])
    computed.clear()
    xr.testing.assert_identical(sweep(checkpoint=tmp_path), expected)
    assert len(computed) == 2


def test_other_parameters_are_refused_and_the_saved_work_is_left_alone(tmp_path):
    at = dict(t=0.1, psi_n=2, psi_p=[1, 3], lam=1e-3, checkpoint=tmp_path)
    dj.sweep(DATA, lambda x: jnp.tanh(x), **at)
    before = contents(tmp_path)
    for data, activation, changed, named in [
        (DATA, lambda x: jnp.tanh(x), {"psi_p": [1, 3 + 1e-14]}, "psi_p"),
        (dj.HiddenManifold(0.4), lambda x: jnp.tanh(x), {}, "psi_D"),
        (DATA, lambda x: jnp.tanh(1.001 * x), {}, "activation_hermite"),
        (DATA, lambda x: jnp.tanh(x), {"m": 4}, "m"),
    ]:
        with pytest.raises(ValueError, match=f"another {named};"):
            dj.sweep(data, activation, **at | changed)
    assert contents(tmp_path) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match="holds other files"):
        sweep(checkpoint=tmp_path)


def test_simulations_resume_too(tmp_path, computed):
    expected = sweep(checkpoint=tmp_path, **SIMULATED)
    next(tmp_path.glob("simulation-*")).unlink()
    computed.clear()
    xr.testing.assert_identical(sweep(checkpoint=tmp_path, **SIMULATED), expected)
    assert len(computed) == 1
    with pytest.raises(ValueError, match="another key_data"):
        sweep(checkpoint=tmp_path, key=1, **SIMULATED)


@pytest.mark.slow
def test_dask_gives_the_same_results_though_a_worker_is_killed(tmp_path, monkeypatch):
    large = {"t": np.geomspace(0.01, 1, 20)}  # More chunks than are ever in flight at once.
    own = dj.HiddenManifold(0.3, lambda x: x + jnp.tanh(x)), lambda x: jnp.sin(x)
    options = dict(host="127.0.0.1", threads_per_worker=1, dashboard_address=None)
    with Client(n_workers=2, local_directory=tmp_path, silence_logs=100, **options) as client:
        victims, write = list(client.run(os.getpid).values())[:1], Checkpoint.write

        def write_and_kill(*arguments):
            write(*arguments)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(Checkpoint, "write", write_and_kill)
        theory = sweep(client=client, checkpoint=tmp_path / "chunks", **large)
        simulated = dj.sweep(*own, client=client, outputs=["test"], **SIMULATED)
    assert not victims
    xr.testing.assert_identical(theory, sweep(**large))
    xr.testing.assert_allclose(simulated, dj.sweep(*own, outputs=["test"], **SIMULATED), rtol=1e-12)
