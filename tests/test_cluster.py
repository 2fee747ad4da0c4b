"""A cluster that cannot do the job is refused in one line."""

import os
import socket
import subprocess
import sys

import dask
import pytest
from distributed import Client

import dsmjax as dj
from dsmjax.cli import main
from dsmjax.execution.cluster import on_cluster

CURVE = "curve --psi-D 0.3 --t 0.1 --psi-n 10 --psi-p 2 --show test"
LOCAL = dict(host="127.0.0.1", dashboard_address=None, silence_logs=100)


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr("dsmjax.cli._keep_compiled_programs", lambda: None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")


def refusal(address, capsys):
    status, (out, err) = main([*CURVE.split(), "--dask", address]), capsys.readouterr()
    assert (status, out, err.count("\n")) == (2, "", 1), err
    return err


def test_a_scheduler_without_dsmjax_is_refused(capsys):
    script = f"""
import sys
sys.modules["dsmjax"] = None
from distributed import LocalCluster
with LocalCluster(n_workers=0, **{LOCAL}) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as scheduler:
        address = scheduler.stdout.readline().strip()
        assert "the Dask scheduler needs dsmjax" in refusal(address, capsys)


def test_an_unreachable_scheduler_is_refused(capsys):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}" in refusal(address, capsys)


@pytest.mark.slow
def test_a_worker_must_have_this_dsmjax_and_the_users_modules(tmp_path, monkeypatch):
    at = dict(t=0.1, psi_n=10, psi_p=2, lam=1e-4, outputs=["test"])
    with Client(n_workers=1, local_directory=tmp_path, **LOCAL) as client:
        assert dict(on_cluster(client, sum, [(1, 2), (3, 4)])) == {(1, 2): 3, (3, 4): 7}
        (tmp_path / "only_here.py").write_text("def work(x): return x")
        monkeypatch.syspath_prepend(tmp_path)
        with pytest.raises(ValueError, match="cannot load the job: No module named 'only_here'"):
            list(on_cluster(client, __import__("only_here").work, [1]))
        for change, cause in [
            ("import dsmjax; dsmjax.__version__ = '0.0'", "but has 0.0"),
            ("import sys; sys.modules['dsmjax'] = None", "installed"),
        ]:
            client.run(lambda code=change: exec(code, {}))
            with pytest.raises(ValueError, match=f"a Dask worker needs dsmjax .* {cause}"):
                dj.sweep(dj.Gaussian(), "relu", client=client, **at)


@pytest.mark.slow
def test_local_workers_use_float64_and_leave_a_gpus_memory_free(monkeypatch, capsys):
    seen, close = [], Client.__exit__

    def look_and_close(client, *details):
        seen.extend(client.run(os.getenv, "XLA_PYTHON_CLIENT_PREALLOCATE").values())
        close(client, *details)

    monkeypatch.setattr(Client, "__exit__", look_and_close)
    assert main([*CURVE.split(), "--dask", "1"]) == 0
    remote = capsys.readouterr().out
    assert main(CURVE.split()) == 0
    assert (remote, seen) == (capsys.readouterr().out, ["false"])
