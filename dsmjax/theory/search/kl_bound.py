"""The score error summed over time, which bounds how far generated samples are from the data.

The reverse of dx = −x dt + √2 dB has the drift x + 2·score and the noise √2. By Girsanov's
theorem a score that is off by δ costs ½·‖2δ‖²/2 = ‖δ‖² of KL divergence per unit time. So

    KL(P_{t_min} ‖ generated)/d  ≤  ∫ (score error) dt + KL(P_{t_max} ‖ N(0, I))/d.

The integral is taken in u = log(h/a²), in which the errors are smooth at both small and large
t. As dt = h·du/2, it is ½∫ (test − E*) du.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int8

from dsmjax.execution.tasks import PointKernel, Results, Task
from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import sanitise, whole_number
from dsmjax.model.data.base import AbstractData
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import not_negative, stand_in
from dsmjax.numerics.quadrature.panels import panel_rule
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import AbstractResult, Status, first_failure, unless
from dsmjax.theory.learning_curve import solve_test
from dsmjax.theory.points import (
    Model,
    Numbers,
    as_list,
    check_order,
    locate,
    prepare,
)
from dsmjax.theory.scores import flagged, linear_exact_test

_MOST_NODES = 2048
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

    bound: Float[Array, "*points"]
    integral: Float[Array, "*points"]
    start: Float[Array, "*points"]
    status: Int8[Array, "*points"]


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
    model, numbers = prepare(
        data, activation, t_min=t_min, t_max=t_max, psi_n=psi_n, psi_p=psi_p, lam=lam, m=m, d=d
    )
    check_order(numbers, "t_min", "t_max")
    if not data.has_true_score:
        raise ValueError(
            f"the KL bound needs the true score, which a {type(data).__name__} does not have; "
            "for its Gaussian stand-in, pass Gaussian(data.eigenvalues)"
        )
    if (nodes := whole_number("nodes", nodes, least=8)) > _MOST_NODES:
        raise ValueError(f"nodes must be at most {_MOST_NODES:,}, got {nodes:,}")
    if not data.has_linear_score:
        numbers |= _entropy_change(data, numbers["t_min"], numbers["t_max"])
    task = Task(PointKernel(_bound, model.cost * nodes), (model, _rule(nodes)), numbers)
    return KLBound.of(task.run())


class _TimeRule(NamedTuple):
    """Gauss–Legendre quadrature on [0, 1]."""

    nodes: Float[np.ndarray, " nodes"]
    weights: Float[np.ndarray, " nodes"]
    last_coefficients: Float[np.ndarray, "3 nodes"]  # Of the Legendre series of the values.


@functools.cache
def _rule(count: int) -> _TimeRule:
    x, weights = panel_rule(np.array([0.0, 1.0]), count)
    polynomials = np.polynomial.legendre.legvander(2 * x - 1, count - 1)[:, -3:]
    return _TimeRule(x, weights, 2 * count * weights * polynomials.T)


def _entropy_change(data: AbstractData, t_min: Any, t_max: Any) -> Numbers:
    """What ∫ E* needs, from two exact scores however E* jumps in between."""
    early, late = data.exact_score(t_min), data.exact_score(t_max)
    if early.entropy is None or late.entropy is None:
        raise ValueError(f"the KL bound needs the entropy in {type(data).__name__}.exact_score")
    status = first_failure(early.status, late.status)
    change = stand_in(status == 0, late.entropy - early.entropy, 0.0)
    given = {"entropy_change": change, "entropy_status": status.astype(float)}
    return given if is_traced(given) else jax.device_get(given)


def _bound(shared: tuple[Model, _TimeRule], numbers: Numbers) -> Results:
    return as_list(functools.partial(_integrate, *shared), numbers)


def _integrate(model: Model, rule: _TimeRule, numbers: Numbers) -> Results:
    """½∫ (test − E*) du. By de Bruijn's identity, the entropy grows at the rate (1 − E*)/h − 1."""
    entropy_change, status = numbers.pop("entropy_change", None), numbers.pop("entropy_status", 0)
    ends, valid = sanitise({name: numbers.pop(name) for name in ("t_min", "t_max")})
    t_min, t_max = ends["t_min"], ends["t_max"]
    low, high = _log_h(t_min) + 2 * t_min, _log_h(t_max) + 2 * t_max
    t = jnp.logaddexp(0, low[None] + (high - low)[None] * rule.nodes[:, None]) / 2
    points = locate(model, numbers | {"t": t})
    test, _, statuses = solve_test(model, points)
    values = test
    if entropy_change is None:
        values -= linear_exact_test(model, points)
    mean, tail = rule.weights @ values, jnp.abs(rule.last_coefficients @ values).max(0)
    resolved = tail <= _TOLERANCE * jnp.abs(mean) + _ROUNDING * len(t) * (rule.weights @ test)
    status = first_failure(
        unless(valid & (t_min <= t_max), Status.BAD_INPUT),
        statuses.max(0),
        status,
        unless(resolved, Status.NOT_CONVERGED),
    )
    integral = stand_in(status == 0, mean, 0.0) * (high - low) / 2
    if entropy_change is not None:
        integral += entropy_change - (_log_h(t_max) - _log_h(t_min)) / 2
    integral, start = not_negative(integral), -_log_h(t_max) / 2
    return flagged({"bound": integral + start, "integral": integral, "start": start}, status)


def _log_h(t: Array) -> Array:
    a2, h = signal_and_noise(t)
    return jnp.where(h < 0.5, jnp.log(h), jnp.log1p(-jnp.minimum(a2, 0.75)))
