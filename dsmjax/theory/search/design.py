"""Choose λ, ψp and the activation's parameters for the fewest samples or the least error."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.tasks import Results
from dsmjax.model.activations.nonlinearity import NonlinearityLike, nonlinearity, standardise
from dsmjax.model.checks import whole_number
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.frozen import freeze
from dsmjax.numerics.solvers.box import minimise, spread
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import AbstractResult
from dsmjax.theory.core.finite_size import NODES_BY_DEGREE
from dsmjax.theory.core.problem import Activation
from dsmjax.theory.learning_curve import solve_test
from dsmjax.theory.points import Model, Points

from .bounds import Shared, at_all_times, bound_task, with_solved_exact, worst_error
from .complexity import fewest_samples

Family = Callable[..., NonlinearityLike]
Box = dict[str, tuple[Any, Any]]  # The bounds of each name.

_NUMBERS = ("lam", "psi_p")  # Searched on a log scale. Any other name is the activation's.
_MOST_SAMPLES = 10**5
_BEYOND = 1e3  # More than the log of any float.


class Design(AbstractResult):
    """The best design found.

    Attributes:
        parameters: the chosen value of each name in `over`.
        value: the ψn required there, if `eps` was given; otherwise h²·(score error), with
            `times` the largest. If no design is enough it is inf, at the one of least `floor`.
        on_bound: for each name, whether it ended on one of its bounds.
        converged: whether no small move within the bounds improves the design.
        evaluations: how many designs were tried, each with its gradient.
        status: a `Status` per point. It fails only if every design tried did.
    """

    parameters: dict[str, Array]
    value: Array
    on_bound: dict[str, Array]
    converged: Array
    evaluations: Array
    status: Array


def best_design(
    data: AbstractData,
    activation: NonlinearityLike | Family,
    *,
    over: Mapping[str, tuple[Any, Any]],
    t: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    psi_n: ArrayLike | None = None,
    psi_p: ArrayLike | None = None,
    lam: ArrayLike | None = None,
    m: ArrayLike = math.inf,
    d: ArrayLike = math.inf,
    times: ArrayLike | list[Any] | None = None,
    stable: bool = False,
    samples: int = 32,
    starts: int = 4,
) -> Design:
    """Minimise the ψn that `eps` requires, or the error at a given `psi_n`.

    The numbers broadcast, and each point gets a search of its own. This is a driver, to call
    outside `jit`, `vmap` and `grad`; `best_ridge` works inside them.

    Args:
        data, t, eps, psi_n, psi_p, lam, m, d, times: as for `sample_complexity` and
            `learning_curve`. Give one of `eps` and `psi_n`, and leave out what is in `over`.
        activation: a nonlinearity, or a function that builds one from the names in `over`.
        over: (low, high) for each name to choose: "lam", "psi_p", or a keyword of `activation`,
            whose bounds may be arrays.
        stable: minimise `psi_n_stable`, past which the error stays below `eps`.
        samples: how many designs to try first, for each number to choose.
        starts: the most valleys among those to descend.
    """
    box = _check_box(over)
    numbers = _check_numbers(box, eps=eps, psi_n=psi_n, psi_p=psi_p, lam=lam)
    if stable and eps is None:
        raise ValueError("stable applies to the required psi_n, so it needs eps")
    size = sum(low.size for low, _ in box.values())
    samples, starts = size * whole_number("samples", samples), whole_number("starts", starts)
    if samples > _MOST_SAMPLES:
        raise ValueError(f"samples would try {samples:,} designs; the most is {_MOST_SAMPLES:,}")
    family, example = _check_activation(activation, _parameters(box, spread(size, 1)[0]))
    kernel = _least_error if eps is None else fewest_samples
    task = bound_task(kernel, data, example, t, times, **numbers, m=m, d=d)
    if is_traced((task.shared, task.points, family)):
        raise ValueError("best_design cannot run under jit, vmap or grad; best_ridge can")

    def search(setting: Any) -> Design:
        def assess(x: np.ndarray) -> tuple[tuple[Array, tuple[Array, Array]], Array]:
            return _assess(x, box, task.shared, setting, family, stable)

        def objective(x: np.ndarray) -> tuple[Array, Array]:
            (cost, _), gradient = assess(x)
            return cost, gradient

        found = minimise(objective, size, samples, starts)
        (_, (value, status)), _ = assess(found.x)
        x = np.where(status == 0, found.x, np.nan)
        return Design(
            parameters=_parameters(box, x),
            value=value,
            on_bound=_split(box, (x == 0) | (x == 1)),
            converged=jnp.asarray(found.converged),
            evaluations=jnp.asarray(found.evaluations),
            status=status,
        )

    shape, each = _one_by_one(with_solved_exact(task, data).points)
    if not each:
        raise ValueError(f"there is nothing to design: the numbers broadcast to shape {shape}")
    return jax.tree.map(
        lambda *parts: jnp.asarray(np.reshape(parts, shape + np.shape(parts[0]))),
        *map(search, each),
    )


def _one_by_one(points: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape that `points` broadcast to, and each of them alone."""
    shape = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(points)))
    whole = jax.tree.map(lambda x: np.broadcast_to(x, shape), points)
    return shape, [jax.tree.map(operator.itemgetter(index), whole) for index in np.ndindex(shape)]


@functools.partial(jax.jit, static_argnums=5)
@functools.partial(jax.value_and_grad, has_aux=True)
def _assess(
    x: Array, box: Box, shared: Shared, setting: Any, family: Family | None, stable: bool
) -> tuple[Array, tuple[Array, Array]]:
    """The cost of the design at `x` in the unit box, with its value and status."""
    chosen, (model, times) = _parameters(box, x), shared
    setting = setting | {name: chosen.pop(name) for name in _NUMBERS if name in chosen}
    if family is not None:  # Any degree may matter to some member of it.
        degrees = dict.fromkeys(NODES_BY_DEGREE if "d" in setting else ())
        model = model._replace(
            kernel=standardise(family(chosen)).kernel,
            degrees=degrees,
            activation=Activation.GENERAL,
        )
    if "eps" not in setting:
        least = _least_error((model, times), setting)
        return _log(least["error"]), (least["error"], least["status"])
    needed = fewest_samples((model, times), setting)
    psi_n = needed["psi_n_stable" if stable else "psi_n"]
    # Where no ψn is enough, a falling floor leads the way to designs for which one is.
    is_hopeless = psi_n == jnp.inf
    cost = _log(jnp.where(is_hopeless, needed["floor"], psi_n)) + 2 * _BEYOND * is_hopeless
    return cost, (psi_n, needed["status"])


@at_all_times
def _least_error(model: Model, points: Points) -> Results:
    test, _, status = solve_test(model, points)
    return {"error": worst_error(test, points), "status": status.max(0)}


def _log(x: Array) -> Array:
    return jnp.where(x == 0, -_BEYOND, jnp.log(jnp.where(x == 0, 1, x)))


def _split(box: Box, x: Any) -> dict[str, Any]:
    """One part of the vector `x` for each name, shaped as its bounds are."""
    parts, start = {}, 0
    for name, (low, _) in sorted(box.items()):
        parts[name], start = x[start : start + low.size].reshape(low.shape), start + low.size
    return parts


def _parameters(box: Box, x: Any) -> dict[str, Any]:
    """The design at `x` in the unit box. These forms are exact at the bounds."""
    parameters = {}
    for name, share in _split(box, x).items():
        low, high = box[name]
        is_log = name in _NUMBERS
        parameters[name] = (
            low ** (1 - share) * high**share if is_log else low * (1 - share) + high * share
        )
    return parameters


def _check_box(over: Any) -> Box:
    if not isinstance(over, Mapping) or not over:
        raise ValueError(f"over must map at least one name to its (low, high), got {over!r:.60}")
    box = {}
    for name, bounds in over.items():
        try:
            low, high = np.broadcast_arrays(*(np.asarray(bound, float) for bound in bounds))
        except (TypeError, ValueError):
            raise ValueError(f"over[{name!r}] must be (low, high), got {bounds!r:.60}") from None
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise ValueError(f"over[{name!r}] must be finite with low ≤ high, got {bounds!r:.60}")
        if name in _NUMBERS and (low.ndim or low <= 0):
            raise ValueError(f"over[{name!r}] must be two positive numbers, got {bounds!r:.60}")
        box[name] = low.copy(), high.copy()
    return box


def _check_numbers(box: Box, **numbers: Any) -> dict[str, Any]:
    """`numbers`, with a placeholder for each that is to be chosen."""
    if (numbers["eps"] is None) == (numbers["psi_n"] is None):
        raise ValueError("give either eps, for the fewest samples, or psi_n, for the least error")
    for name in _NUMBERS:
        if (name in box) == (numbers[name] is not None):
            raise ValueError(f"give {name} either a value or bounds in over, and not both")
    given = {name: value for name, value in numbers.items() if value is not None}
    return given | {name: 1.0 for name in _NUMBERS if name in box}


def _check_activation(activation: Any, design: dict[str, Any]) -> tuple[Family | None, Any]:
    """The family to search as it is now, if there is one, and one activation from it."""
    own = {name: value for name, value in design.items() if name not in _NUMBERS}
    if not own:
        return None, activation
    try:
        example = activation(**own)
    except TypeError:
        raise ValueError(
            f"over may name lam, psi_p and keywords of a function that builds the activation, "
            f"such as leaky_relu; {activation!r:.60} does not take {', '.join(own)}"
        ) from None
    return freeze(lambda own: nonlinearity(activation(**own)), own), example
