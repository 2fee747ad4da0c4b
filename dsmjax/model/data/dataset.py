"""A user's own samples."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import checked, require_float64, whole_number
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import OK, Status, summarise, unless

from .base import AbstractData
from .sources import RowSource
from .spectra import Atoms


class Dataset(AbstractData):
    """Your own samples, centred and then divided by one number to mean variance 1.

    The theory sees the spectrum of their covariance, so its score error is relative to the
    Gaussian with that covariance. The simulator trains and tests on the rows themselves.

    Args:
        x: one sample per row. Further axes, as of images, are flattened.

    Attributes:
        rows: (x − mean)/scale.
        mean, scale: per column, and one number for all columns.
        eigenvalues: of the covariance of `rows`, largest first.
    """

    rows: Array
    mean: Array
    scale: Array
    eigenvalues: Array
    status: Any

    def __init__(self, x: Any) -> None:
        require_float64()
        x = checked("x", x)
        if x.ndim < 2 or len(x) < 2 or not x.size:
            raise ValueError(f"x must hold at least two samples, one per row; got shape {x.shape}")
        count, d = len(x), x.size // len(x)
        require_memory(8 * (2 * x.size + 3 * min(count, d) ** 2), f"x of shape {x.shape}")
        x, xp = x.reshape(count, d), x.__array_namespace__()
        valid = xp.isfinite(x).all() & (x != x[:1]).any()
        if is_traced(x):
            x, self.status = stand_in(valid, x, np.eye(count, d)), unless(valid, Status.BAD_INPUT)
        elif valid:
            self.status = OK
        else:
            raise ValueError("x is constant: every row is the same")
        self.mean = x.mean(0)
        centred = x - self.mean[None]
        self.scale = xp.linalg.norm(centred) / x.size**0.5
        self.rows = rows = centred / self.scale
        gram = rows.T @ rows if d <= count else rows @ rows.T
        values = xp.linalg.eigvalsh(gram / count)[::-1]
        self.eigenvalues = xp.pad(xp.maximum(values, 0), (0, d - len(values)))

    @property
    def d(self) -> int:
        return self.rows.shape[-1]

    @property
    def spectrum(self) -> Atoms:
        return Atoms(self.eigenvalues, np.full(self.d, 1 / self.d))

    def source(self, stream: Stream, d: int, D: Any) -> RowSource:
        order = stream.permutation(self.sample_count)
        return RowSource(jnp.asarray(self.rows), order, self.eigenvalues)

    @property
    def is_gaussian(self) -> bool:
        return False

    @property
    def sample_count(self) -> int:
        return self.rows.shape[-2]

    def dimension(self, d: Any) -> int:
        if d is not None and whole_number("d", d) != self.d:
            raise ValueError(f"d must be {self.d}, the dataset's own, or left out; got {d}")
        return self.d

    def __repr__(self) -> str:
        return f"Dataset({self.rows.shape[-2]} rows, d={self.d}, scale={summarise(self.scale)})"
