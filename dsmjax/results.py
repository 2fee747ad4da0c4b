"""How a point fails: NaN and a status at that point, and no effect on any other."""

import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.numerics.tracing import is_traced


class Status(enum.IntEnum):
    """Why a point has, or lacks, a value. The numbers are saved in files: never reuse one."""

    OK = 0
    BAD_INPUT = 1
    NOT_CONVERGED = 2
    UNRESOLVED = 3
    OUT_OF_RANGE = 4
    SINGULAR = 5
    SLOW_SERIES = 6
    INCONSISTENT = 7

    @property
    def message(self) -> str:
        return _MESSAGES[self]


OK = np.int8(Status.OK)
_MESSAGES = {
    Status.OK: "ok",
    Status.BAD_INPUT: "a traced input is NaN or not allowed; call without jit to see which",
    Status.NOT_CONVERGED: "the iteration did not converge; try a larger lam or milder ratios",
    Status.UNRESOLVED: (
        "the quadrature cannot resolve the nonlinearity; make it less steep or oscillating, "
        "or list any kinks with nonlinearity(f, kinks=[...])"
    ),
    Status.OUT_OF_RANGE: "too far outside the supported range to be accurate in float64",
    Status.SINGULAR: "the matrix is singular to working precision; use a larger lam",
    Status.SLOW_SERIES: "the noise series is too slow; raise tolerance, or set test_samples",
    Status.INCONSISTENT: "the model beats the exact score, so the data's exact_score is wrong",
}


def unless(ok: ArrayLike, failure: Status) -> Array:
    """`Status.OK` where `ok` holds, and `failure` elsewhere."""
    return jnp.where(ok, OK, np.int8(failure))


def first_failure(*statuses: ArrayLike) -> Array:
    """At each point, the first of `statuses` that is not OK."""
    merged = functools.reduce(lambda a, b: jnp.where(a != 0, a, b), statuses)
    return jnp.asarray(merged, jnp.int8)


def describe_failures(status: ArrayLike) -> str:
    """One line that counts the failed points by cause; empty if there are none."""
    codes = np.asarray(status)
    causes, counts = np.unique(codes[codes != OK], return_counts=True)
    return "; ".join(
        f"{count:,} of {codes.size:,} points failed: {Status(cause).message}"
        for cause, count in zip(causes, counts, strict=True)
    )


class AbstractResult(eqx.Module):
    """Values with a `Status` per point. Where `ok` holds all are right, and a wrong one is NaN."""

    status: eqx.AbstractVar[Array]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The result whose fields are among `values`."""
        result = object.__new__(cls)  # Equinox's checks would take as long as a small solve.
        vars(result).update((name, values[name]) for name in cls.__dataclass_fields__)
        return result

    @property
    def ok(self) -> Array:
        return self.status == 0

    def why(self) -> str:
        """Say in words which points failed, and what may help."""
        return describe_failures(self.status) or Status.OK.message

    def _shown(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        values = {name: getattr(self, name) for name in names if name != "status"}
        return {name: x for name, x in values.items() if x is not None}

    def __repr__(self) -> str:
        lines = [f"  {name}: {summarise(value)}" for name, value in self._shown().items()]
        # Under a transformation, or in a pytree of derivatives, there is no status to read.
        if not is_traced(self.status) and np.asarray(self.status).dtype.kind == "i":
            lines.append(f"  status: {self.why()}")
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])


def summarise(value: Any) -> str:
    if is_traced(value) or not eqx.is_array(value):
        return value if isinstance(value, str) else repr(value)
    values = np.asarray(value)
    if values.size <= 6 and values.ndim <= 1:
        return np.array2string(values, formatter={"float_kind": "{:.6g}".format})
    known = values[values == values]
    span = f" from {known.min():.6g} to {known.max():.6g}" if known.size else ""
    return f"{values.dtype}{list(values.shape)}{span}"
