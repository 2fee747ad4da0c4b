"""dsmjax respects the limits of its process, and leaves other processes alone."""

import subprocess
import sys

import psutil
import pytest

from dsmjax.execution import memory

MB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are read on Linux")


def v2(folder, limit, used, cached=0):
    return {
        f"{folder}/memory.max": limit if limit == "max" else limit * MB,
        f"{folder}/memory.current": used * MB,
        f"{folder}/memory.stat": f"anon 7\nactive_file {cached * MB}\ninactive_file {cached * MB}",
    }


def v1(folder, limit, used, cached=0):
    return {
        f"memory/{folder}/memory.limit_in_bytes": limit * MB,
        f"memory/{folder}/memory.usage_in_bytes": used * MB,
        f"memory/{folder}/memory.stat": f"inactive_file 7\ntotal_inactive_file {cached * MB}",
    }


@on_linux
@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/", v2(".", 100, 30), 70),
        ("0::/", v2(".", 100, 100, cached=20), 40),
        ("0::/", v2(".", 100, 101), 0),
        ("0::/job/step", v2("job", 100, 60) | v2("job/step", "max", 10), 40),
        ("0::/job/step", v2("job", 100, 60) | v2("job/step", 30, 10) | v2("other", 1, 0), 20),
        ("5:cpu:/x\n4:memory:/job/step\n0::/", v1("job", 90, 50, 5) | v1("job/step", 2**43, 1), 45),
        ("4:memory,hugetlb:/docker/unseen", v1(".", 100, 30), 70),
    ],
)
def test_the_tightest_cgroup_decides(groups, files, free, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    assert memory.free_memory() == free * MB
    with pytest.raises(ValueError, match="a job needs about 0.2 GB"):
        memory.require_memory(2e8, "a job")


@on_linux
@pytest.mark.parametrize(
    ("size", "count"),
    [("MEM_PER_NODE", None), ("MEM_PER_CPU", "CPUS_ON_NODE"), ("MEM_PER_GPU", "GPUS_ON_NODE")],
)
def test_a_slurm_job_has_what_it_asked_for(size, count, monkeypatch):
    asked = psutil.Process().memory_info().rss // MB + 100
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    monkeypatch.setenv(f"SLURM_{size}", str(asked // 4 if count else asked))
    monkeypatch.setenv(f"SLURM_{count or 'CPUS_ON_NODE'}", "4")
    assert memory.free_memory() / MB == pytest.approx(100, abs=10)


@on_linux
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_ulimit_leaves_can_be_allocated(kind, used):
    script = f"""
import psutil
from dsmjax.execution.memory import free_memory
process = psutil.Process()
process.rlimit(psutil.{kind}, (process.memory_info().{used} + {100 * MB},) * 2)
assert {90 * MB} < free_memory() <= {100 * MB}
bytes(free_memory() - {5 * MB})
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_child_process_keeps_its_own_float_default(monkeypatch):
    monkeypatch.delenv("JAX_ENABLE_X64", raising=False)
    script = """
import importlib.util, os, subprocess, sys
import dsmjax
importlib.util.find_spec("jax")  # As xarray does, to see what is installed.
import jax
assert jax.config.jax_enable_x64
child = "import jax; assert not jax.config.jax_enable_x64"
subprocess.run([sys.executable, "-c", child], env=dict(os.environ), check=True)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
