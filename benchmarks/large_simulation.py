"""One seed with 16,000 features, past the size at which OpenBLAS's syrk and potrf crash.

Run `python -m benchmarks.large_simulation`. It needs about 10 GB of memory. Its first 8,100
features span two tiles, and are checked against the same seed simulated alone, which needs one.
"""

import time

import numpy as np

import dsmjax as dj

from .harness import isolated, report

DATA, AT = dj.HiddenManifold(0.3), {"t": 0.1, "psi_n": 10, "lam": 1e-4}


def _test_errors(psi_p: list[int]) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    run = dj.simulate(DATA, "relu", d=100, key=0, seeds=1, psi_p=psi_p, **AT)
    return np.asarray(run.test[0]), time.perf_counter() - start


if __name__ == "__main__":
    ((leading, whole), seconds), peak = isolated(_test_errors, [81, 160])
    row = {
        "test": whole,
        "difference at p = 8,100": abs(leading / _test_errors([81])[0][0] - 1),
        "seconds": seconds,
        "peak (MB)": peak,
    }
    report("One seed at d = 100, p = 16,000", [row])
