"""A user's own samples."""

import hashlib
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import require_float64, whole_number
from dsmjax.numerics.flags import flag, stand_in
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import immediately, is_traced
from dsmjax.results import OK, Status, summarise, unless

from .base import AbstractData, Population
from .copies import find_originals, most_training, shuffled
from .samples import as_samples
from .sources import RowSource
from .spectra import Atoms


class Dataset(AbstractData):
    """Your own samples, centred and then divided by one number to mean variance 1.

    The theory sees the spectrum of their covariance, so its score error is relative to the
    Gaussian with that covariance. The simulator trains and tests on the rows themselves.

    Args:
        x: an array or a DataFrame, with one sample per row. Images are flattened.

    Attributes:
        rows: (x − mean)/scale.
        mean, scale: per column, and one number for all columns.
        eigenvalues: of the covariance of `rows`, largest first.
    """

    rows: Float[Array, "n d"]
    mean: Float[Array, " d"]
    scale: Float[Array, ""]

    def __init__(self, x: Any) -> None:
        require_float64()
        rows, self.mean, self.scale, status = _standardised(x)
        self.rows = flag(status == 0, rows) if is_traced(rows) else _immutable(rows)
        _remember(self.rows, _Summary(None, _eigenvalues(rows), find_originals(rows), status))

    @property
    def d(self) -> int:
        return self.rows.shape[-1]

    @property
    def eigenvalues(self) -> Array:
        return _summary(self.rows).eigenvalues

    @property
    def spectrum(self) -> Atoms:
        return Atoms(self.eigenvalues, np.full(self.d, 1 / self.d))

    def population(self) -> Population:
        rows, eigenvalues, originals, status = _summary(self.rows)
        return Population(
            Partial(_source, self.rows if rows is None else rows, eigenvalues, originals), status
        )

    @property
    def has_linear_score(self) -> bool:
        return True

    @property
    def is_gaussian(self) -> bool:
        return False

    @property
    def has_true_score(self) -> bool:
        return False

    @property
    def status(self) -> Any:
        return _summary(self.rows).status

    @property
    def sample_count(self) -> int:
        return self.rows.shape[-2]

    def most_training(self, held_out: int) -> Any:
        return most_training(_summary(self.rows).originals, held_out)

    def dimension(self, d: Any) -> int:
        if d is not None and whole_number("d", d) != self.d:
            raise ValueError(f"d must be {self.d}, the dataset's own, or left out; got {d}")
        return self.d

    def dimension_range(self, numbers: Mapping[str, Any]) -> tuple[Any, Any]:
        return self.d, self.d

    def description(self) -> dict[str, Any]:
        return {
            "eigenvalues": np.asarray(self.eigenvalues),
            "rows_shape": np.array(self.rows.shape),
            "rows_sha256": hashlib.sha256(np.ascontiguousarray(self.rows)).hexdigest(),
            "score_relative_to": "the Gaussian with the covariance of the rows",
        }

    def __repr__(self) -> str:
        return f"Dataset({self.rows.shape[-2]} rows, d={self.d}, scale={summarise(self.scale)})"


class _Summary(NamedTuple):
    """What follows from a dataset's rows, which `tree_at` may have replaced."""

    rows: Any  # Centred and scaled. None if they are so already.
    eigenvalues: Any
    originals: Any
    status: Any


_summaries: dict[int, _Summary] = {}  # By the identity of a JAX array, which cannot change.


def _summary(rows: Any) -> _Summary:
    if known := _summaries.get(id(rows)):
        return known
    standard, _, _, status = _standardised(rows)
    return _remember(
        rows, _Summary(standard, _eigenvalues(standard), find_originals(standard), status)
    )


def _remember(rows: Any, summary: _Summary) -> _Summary:
    if isinstance(rows, jax.Array) and not is_traced((rows, summary)):
        _summaries[id(rows)] = summary
        weakref.finalize(rows, _summaries.pop, id(rows), None)
    return summary


def _immutable(rows: np.ndarray) -> Array:
    with immediately():
        return jnp.asarray(rows)


def _standardised(x: Any) -> tuple[Any, Any, Any, Any]:
    """The rows (x − mean)/scale, the mean, the scale and a status."""
    x, status = as_samples(x), OK
    (count, d), xp = x.shape, x.__array_namespace__()
    require_memory(8 * (3 * x.size + 3 * min(count, d) ** 2), f"x of shape {x.shape}")
    # A column far from 0 is first moved there, exactly, or the rounding of its mean would be data.
    low, high = x.min(0), x.max(0)
    is_far = abs(high.astype(float) / 2 - low.astype(float) / 2) < abs(low.astype(float)) / 2**11
    origin = xp.where(is_far, low, xp.zeros_like(low))
    x = (x - origin[None]).astype(float, copy=False)
    if is_traced(x):
        valid = xp.isfinite(x).all() & (x != x[:1]).any()
        x, status = stand_in(valid, x, np.eye(count, d)), unless(valid, Status.BAD_INPUT)
    # A power of two as the unit keeps the squares in range, and changes no digit.
    unit = xp.ldexp(0.5, xp.frexp(abs(x).max())[1])
    x /= unit
    mean = x.mean(0)
    x -= mean[None]
    scale = xp.linalg.norm(x) / x.size**0.5
    return x / scale, origin.astype(float) + unit * mean, unit * scale, status


def _eigenvalues(rows: Any) -> Any:
    (count, d), xp = rows.shape, rows.__array_namespace__()
    tall = rows if d <= count else rows.T
    # Of two arrays, because OpenBLAS's symmetric product crashes from about 16,000 columns.
    gram = tall.T @ (tall if tall.shape[1] < 8192 else tall.copy())
    values = xp.linalg.eigvalsh(gram / count)[::-1]
    return xp.pad(xp.maximum(values, 0), (0, d - len(values)))


def _source(
    rows: Array, eigenvalues: Array, originals: Array, stream: Stream, d: int, D: Any
) -> RowSource:
    return RowSource(jnp.asarray(rows), shuffled(originals, stream), eigenvalues)
