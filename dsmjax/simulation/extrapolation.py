"""Estimate the limit d → ∞ from simulations at several d.

A seed's error fluctuates by terms of order 1/√d and smaller, whose odd powers average to zero. So
the mean over seeds is a series in whole powers of 1/d.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.numerics.tracing import is_traced
from dsmjax.results import AbstractResult, first_failure, summarise

from .simulate import Errors, Simulation


class Extrapolation(AbstractResult):
    """The errors at d = ∞. Each attribute but `status` has `.test`, `.train` and `.score`.

    Attributes:
        value: the intercept of a quadratic in 1/d.
        sampling_error: its standard error, from the spread over seeds.
        fit_error: its distance from the intercept of a straight line, which stands for the
            powers that the quadratic leaves out.
        status: a `Status` per point, which fails if any seed did.
    """

    value: Errors
    sampling_error: Errors
    fit_error: Errors
    status: Array

    @property
    def error(self) -> Errors:
        """The error bar: both errors, added in quadrature."""
        return jax.tree.map(jnp.hypot, self.sampling_error, self.fit_error)

    def _shown(self) -> dict[str, Any]:
        return {
            name: f"{summarise(value)} ± {summarise(error)}"
            for name, value, error in zip(Errors._fields, self.value, self.error, strict=True)
            if value is not None
        }


def extrapolate(simulations: Sequence[Simulation]) -> Extrapolation:
    """Fit simulations of the same points, at three or more dimensions, by a quadratic in 1/d."""
    _check(simulations)
    d = np.array([run.d for run in simulations])
    # The spread over seeds falls about as 1/d. Weights from the measured spread would be noisy.
    weights = d * np.sqrt([len(run.test) for run in simulations])

    def intercept(degree: int) -> np.ndarray:
        return np.linalg.pinv(weights[:, None] * (d.min() / d[:, None]) ** np.arange(degree + 1))[0]

    def combine(rule: Callable[[Array], Array], parts: list[Errors]) -> Errors:
        return jax.tree.map(lambda *values: rule(jnp.stack(values, axis=-1)), *parts)

    line, quadratic = weights * intercept(1), weights * intercept(2)
    means, errors = [run.mean for run in simulations], [run.stderr for run in simulations]
    return Extrapolation(
        value=combine(lambda mean: mean @ quadratic, means),
        sampling_error=combine(lambda error: jnp.sqrt(error**2 @ quadratic**2), errors),
        fit_error=combine(lambda mean: jnp.abs(mean @ (quadratic - line)), means),
        status=first_failure(*(run.status.max(0) for run in simulations)),
    )


def _check(simulations: Sequence[Simulation]) -> None:
    if not isinstance(simulations, Sequence) or not all(
        isinstance(run, Simulation) for run in simulations
    ):
        raise ValueError("simulations must be a list of results of simulate")
    dimensions = [run.d for run in simulations]
    if len(set(dimensions)) < max(3, len(dimensions)):
        raise ValueError(f"extrapolation needs three or more d, all different; got {dimensions}")
    if min(len(run.test) for run in simulations) < 2:
        raise ValueError("extrapolation needs at least two seeds at every d, for its error bar")
    if len({(run.test.shape[1:], run.score is None, run.D is None) for run in simulations}) > 1:
        raise ValueError("the simulations must be of the same data, at the same points")
    for name in simulations[0]._setting:
        first, *others = values = [run._setting[name] for run in simulations]
        if first is None or is_traced(values):
            continue
        if not all(np.allclose(first, other, rtol=1e-9, atol=1e-14) for other in others):
            raise ValueError(f"the simulations differ in {name}, but may differ only in d")
    for name in ("n", "p", "D"):
        counts = [getattr(run, name) for run in simulations]
        if counts[0] is None or is_traced(counts):
            continue
        ratios = np.stack([count / d for count, d in zip(counts, dimensions, strict=True)])
        if (spread := (ratios.max(0) / ratios.min(0)).max() - 1) > 0.01:
            raise ValueError(
                f"{name}/d differs by {spread:.0%} between the simulations; "
                f"use one psi_{name}, and dimensions that make psi_{name}·d a whole number"
            )
