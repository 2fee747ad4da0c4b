"""The BLAS and LAPACK calls behind `triangles`. Each overwrites its first argument.

BLAS counts in columns, so it sees each matrix transposed: as an upper triangle, its default.
"""

from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

# OpenBLAS's threaded syrk, which its potrf calls, overruns a buffer from about 15,000 rows on
# AVX-512 (numpy#19685). Neither is given more than this.
MOST_ROWS = 8192


def add_inner(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    gemm: Any = get_blas_funcs("gemm", dtype=total.dtype)
    total.T[...] = gemm(1.0, right.T, left.T, beta=1.0, c=total.T, trans_a=True, overwrite_c=True)


def add_gram(total: np.ndarray, rows: np.ndarray) -> None:
    if len(rows) > MOST_ROWS:
        half = len(rows) // 2
        add_gram(total[:half, :half], rows[:half])
        add_inner(total[half:, :half], rows[half:], rows[:half])
        add_gram(total[half:, half:], rows[half:])
    else:
        syrk: Any = get_blas_funcs("syrk", dtype=total.dtype)
        total.T[...] = syrk(1.0, rows.T, beta=1.0, c=total.T, trans=True, overwrite_c=True)


def multiply(lower: np.ndarray, other: np.ndarray) -> None:
    for start in range(0, len(lower), 32):
        rows, columns = slice(start, start + 32), slice(start + 32)
        lower[rows, columns] *= other[rows, columns]


def triangle_times(columns: np.ndarray, lower: np.ndarray, size: np.ndarray) -> None:
    trmm: Any = get_blas_funcs("trmm", dtype=lower.dtype)
    trmm(1.0, lower[:size].T, columns[:size].T, side=True, overwrite_b=True)


def solve(sides: np.ndarray, factor: np.ndarray, size: Any = None, *, forward: bool) -> None:
    trtrs: Any = get_lapack_funcs("trtrs", dtype=factor.dtype)
    sides[:size] = trtrs(factor[:size].T, sides, trans=forward)[0][:size]


def cholesky(lower: np.ndarray) -> None:
    potrf: Any = get_lapack_funcs("potrf", dtype=lower.dtype)
    if potrf(lower.T, clean=False, overwrite_a=True)[1]:
        lower.fill(np.nan)
