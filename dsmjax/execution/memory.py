"""Refuse a job that cannot fit in memory."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")
# Where cgroups v2 and v1 keep the limit and the usage, and their prefix in `memory.stat`.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(size: float, what: str, available: float | None = None) -> None:
    """Refuse a job of `size` bytes that cannot fit, by default in the free main memory."""
    if size < 2**26 and available is None:  # Asking the system costs more than a small job.
        return
    free = free_memory() if available is None else available
    if size > free:
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free"
        )


def free_memory() -> int:
    """The bytes that this process can still take, under the tightest limit that applies."""
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        free += [*_free_in_cgroups(), *_free_under_ulimit(), *_free_in_slurm_job()]
    return max(min(free), 0)


def _free_in_cgroups() -> Iterator[int]:
    """In each group that holds this process. A container sees only some of them."""
    with contextlib.suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for controller in _CGROUP_FILES.keys() & controllers.split(","):
                for folder in (group, *group.parents):
                    with contextlib.suppress(OSError, ValueError):  # Unseen, or its limit is "max".
                        yield _free_in_cgroup(controller, folder)


def _free_in_cgroup(controller: str, group: Path) -> int:
    folder = _ROOT / "sys/fs/cgroup" / controller / group
    *names, prefix = _CGROUP_FILES[controller]
    limit, usage = (int((folder / name).read_text()) for name in names)
    # The usage includes cached files, which the kernel drops when memory runs short.
    cached = (f"{prefix}active_file", f"{prefix}inactive_file")
    with contextlib.suppress(OSError):
        statistics = map(str.split, (folder / "memory.stat").read_text().splitlines())
        usage -= sum(int(size) for name, size in statistics if name in cached)
    return limit - usage


def _free_under_ulimit() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - size


def _free_in_slurm_job() -> Iterator[int]:
    """Some sites enforce these megabytes by polling, with no cgroup. Zero means no limit."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    megabytes = (
        number("MEM_PER_NODE")
        or number("MEM_PER_CPU") * (number("CPUS_ON_NODE") or number("CPUS_PER_TASK") or 1)
        or number("MEM_PER_GPU") * number("GPUS_ON_NODE")
    )
    if megabytes:
        yield megabytes * 2**20 - psutil.Process().memory_info().rss
