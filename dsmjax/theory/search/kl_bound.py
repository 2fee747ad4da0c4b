"""The score error summed over time, which bounds how far generated samples are from the data.

The reverse of dx = −x dt + √2 dB has the drift x + 2·score and the noise √2. By Girsanov's
theorem a score that is off by δ costs ½·‖2δ‖²/2 = ‖δ‖² of KL divergence per unit time. So

    KL(P_{t_min} ‖ generated)/d  ≤  ∫ (score error) dt + KL(P_{t_max} ‖ N(0, I))/d.

The integral is taken in u = log(h/a²), in which the errors are smooth at both small and large
t. As dt = h·du/2, it is ½∫ (test − E*) du.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.chunks import for_any_shape
from dsmjax.execution.elementwise import map_points
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import sanitise, whole_number, with_rank
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.exact import ExactScore, gaussian_exact_test
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag, not_negative, stand_in
from dsmjax.numerics.quadrature.panels import panel_rule
from dsmjax.numerics.solvers.newton import Unknowns
from dsmjax.results import AbstractResult, Status, first_failure, unless
from dsmjax.theory.core.equations import Problem
from dsmjax.theory.core.points import Model, evaluate, locate, point_cost, prepare
from dsmjax.theory.exact_score import exact_score
from dsmjax.theory.learning_curve import fit_errors

from .settings import check_order

# On the integrand's last Legendre coefficients. The rule is exact to twice their degree.
_TOLERANCE = 1e-5
_ROUNDING = 1e-13


class KLBound(AbstractResult):
    """A bound on KL(P_{t_min} ‖ generated)/d, for exact reverse dynamics from N(0, I) at t_max.

    Attributes:
        bound: `integral` + `start`.
        integral: of the score error from t_min to t_max.
        start: −½ log h at t_max, which bounds KL(P_{t_max} ‖ N(0, I))/d for any data.
        status: a `Status` per point.
    """

    bound: Array
    integral: Array
    start: Array
    status: Array


def kl_bound(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    t_min: ArrayLike,
    t_max: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    nodes: int = 128,
) -> KLBound:
    """Integrate the score error over time, with one model fitted at each t.

    All numbers but `nodes` broadcast with each other and with the data's `psi_D`.

    Args:
        data, activation, psi_n, psi_p, lam, m, d: as for `learning_curve`.
        t_min, t_max: the times at which sampling stops and starts.
        nodes: of the quadrature. A point for which they are too few is `NOT_CONVERGED`.
    """
    model, arrays = prepare(
        data, activation, t_min=t_min, t_max=t_max, psi_n=psi_n, psi_p=psi_p, lam=lam, m=m, d=d
    )
    check_order(arrays, "t_min", "t_max")
    nodes = whole_number("nodes", nodes, least=8)
    ends = (
        [exact_score(data, t=arrays[t]) for t in ("t_min", "t_max")]
        if not data.has_linear_score
        else None
    )
    program = _integrator(nodes, not data.has_linear_score)
    return _kl_bound(
        *for_any_shape(program, model, arrays, point_cost(model) * nodes), arrays, ends
    )


@functools.cache
def _integrator(nodes: int, is_folded: bool) -> Callable[[Model, Any], tuple[Array, Array]]:
    def program(model: Model, arrays: dict[str, Any]) -> tuple[Array, Array]:
        integrate = functools.partial(_integrate, model, nodes, is_folded)
        return map_points(integrate, sanitise(arrays)[0], point_cost(model) * nodes)

    return program


@jax.jit
def _kl_bound(
    integral: Array, status: Array, arrays: dict[str, Any], ends: list[ExactScore] | None
) -> KLBound:
    numbers, valid = sanitise(arrays)
    valid &= numbers["t_min"] <= numbers["t_max"]
    status = first_failure(unless(valid, Status.BAD_INPUT), status)
    if ends is not None:
        early, late = jax.tree.map(lambda x: with_rank(x, status.ndim), ends)
        status = first_failure(status, early.status, late.status)
        integral -= _exact_antiderivative(late, numbers["t_max"], numbers["psi_D"])
        integral += _exact_antiderivative(early, numbers["t_min"], numbers["psi_D"])
    integral = not_negative(integral)
    start = jnp.broadcast_to(-_log_h(numbers["t_max"]) / 2, status.shape)
    integral, start = flag(status == 0, integral), flag(status == 0, start)
    return KLBound(integral + start, integral, start, status)


def _integrate(
    model: Model, nodes: int, is_folded: bool, numbers: dict[str, Array]
) -> tuple[Array, Array]:
    """½∫ (test − E*) du at 1-D points, and its status. If `is_folded`, E* is left out."""

    def integrand(root: Unknowns, p: Problem) -> tuple[Array, Array]:
        test, _ = fit_errors(root, p)
        return test if is_folded else test - gaussian_exact_test(p.spectrum, p.a2, p.h), test

    low, high = (_log_h(t) + 2 * t for t in (numbers["t_min"], numbers["t_max"]))
    x, weights = panel_rule(np.array([0.0, 1.0]), nodes)
    t = jnp.logaddexp(0, low[None] + (high - low)[None] * x[:, None]) / 2
    (values, test), status = evaluate(integrand, model, locate(model, numbers | {"t": t}))
    mean = weights @ values

    last_polynomials = np.polynomial.legendre.legvander(2 * x - 1, nodes - 1)[:, -3:]
    tail = jnp.abs(2 * nodes * (weights * last_polynomials.T) @ values).max(0)
    resolved = tail <= _TOLERANCE * jnp.abs(mean) + _ROUNDING * nodes * (weights @ test)
    status = first_failure(status.max(0), unless(resolved, Status.NOT_CONVERGED))
    return stand_in(status == 0, mean, 0.0) * (high - low) / 2, status


def _exact_antiderivative(exact: ExactScore, t: Array, psi_D: Array) -> Array:
    """∫ E*/h dt on a manifold, from two replica solves however E* jumps in between.

    The entropy per dimension is −ψ_D·f, and by de Bruijn's identity grows at (1 − E*)/h − 1.
    """
    assert exact.free_energy is not None
    return _log_h(t) / 2 + psi_D * stand_in(exact.ok, exact.free_energy, 0.0)


def _log_h(t: Array) -> Array:
    a2, h = signal_and_noise(t)
    return jnp.where(h < 0.5, jnp.log(h), jnp.log1p(-jnp.minimum(a2, 0.75)))
