"""The global minimum of a function on the unit box: a coarse survey, then L-BFGS from its valleys.

The loop runs in Python. A compiled line search would hold several copies of the function, and
compiling those takes far longer than the few hundred calls that a search makes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy.optimize import nnls

Objective = Callable[[np.ndarray], tuple[Any, Any]]  # Returns the value and the gradient.

_TOLERANCE = 1e-5  # On the gradient, and on how near a point must be for its gradient to count.
_LEVEL = 1e-7  # A nearby point whose value differs by more is beyond a jump.
_ROUNDING = 1e-12
_FIRST_STEP = 0.05
_MOST_STEPS = 200
_MOST_TRIALS = 40

# A long memory and no rescaling make this nearly BFGS, which can follow a kink to its lowest point.
_LBFGS = optax.scale_by_lbfgs(memory_size=50, scale_init_precond=False)
_precondition = jax.jit(_LBFGS.update)


class Minimum(NamedTuple):
    x: np.ndarray
    value: float  # inf if the function failed everywhere.
    converged: bool
    evaluations: int


class _Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray

    def inward(self, direction: np.ndarray) -> np.ndarray:
        """`direction`, less the parts that would leave the box."""
        return np.where(np.where(direction < 0, self.x <= 0, self.x >= 1), 0, direction)

    @property
    def downhill(self) -> np.ndarray:
        return self.inward(-self.gradient)


def minimise(objective: Objective, size: int, samples: int, starts: int) -> Minimum:
    """Survey [0, 1]^size at `samples` points, and descend from at most `starts` of them."""
    search = _Search(objective)
    survey = sorted(map(search.at, spread(size, samples)), key=lambda point: point.value)
    ends = [search.descend(point) for point in _valleys(survey)[:starts]]
    best = min(ends, key=lambda point: point.value)
    return Minimum(best.x, best.value, search.is_stationary(best), len(search.seen))


def spread(size: int, count: int) -> np.ndarray:
    """Points that fill the box evenly: multiples of the powers of a generalised golden ratio."""
    ratio = np.abs(np.roots([1, *[0] * (size - 1), -1, -1])).max()
    return (0.5 + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, size + 1))) % 1


def _valleys(survey: list[_Point]) -> list[_Point]:
    """Those of the sorted points that are lower than their nearest neighbours."""
    x = np.array([point.x for point in survey])
    nearest = (np.argsort(np.linalg.norm(x - row, axis=1))[: x.shape[1] + 2] for row in x)
    return [survey[i] for i, neighbours in enumerate(nearest) if neighbours.min() == i]


class _Search:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.seen: list[_Point] = []

    def at(self, x: np.ndarray) -> _Point:
        value, gradient = map(np.asarray, self.objective(x))
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        self.seen.append(
            _Point(x, float(value), gradient) if is_finite else _Point(x, math.inf, 0 * x)
        )
        return self.seen[-1]

    def descend(self, here: _Point) -> _Point:
        """L-BFGS in the coordinates that no bound holds, begun afresh when those change."""
        memory, free = None, np.ones(len(here.x), bool)
        for _ in range(_MOST_STEPS):
            if self.is_stationary(here) or here.value == math.inf:
                there = self.try_bounds(here)
                if there is here:
                    break
                here, memory = there, None
                continue
            was_free, free = free, here.downhill == -here.gradient
            is_fresh = memory is None or not np.array_equal(free, was_free)
            memory = _LBFGS.init(here.x) if is_fresh else memory
            uphill, memory = _precondition(-here.downhill, memory, here.x)
            # Without curvature to go by, a long step would jump out of this valley.
            length = _FIRST_STEP / np.abs(here.downhill).max() if is_fresh else 1.0
            there = self.line_search(here, -length * np.asarray(uphill))
            if there is here:
                if is_fresh:
                    break
                memory = None
            here = there
        return here

    def line_search(self, here: _Point, direction: np.ndarray) -> _Point:
        """A point that meets the weak Wolfe conditions, which can be met even across a kink."""
        slope = here.gradient @ here.inward(direction)
        best, short, long, length = here, 0.0, math.inf, 1.0
        for _ in range(_MOST_TRIALS if slope < 0 else 0):
            x = np.clip(here.x + length * direction, 0, 1)
            if np.abs(x - best.x).max() < _ROUNDING:
                break
            trial = self.at(x)
            if trial.value > here.value + 1e-4 * min(here.gradient @ (x - here.x), 0) + _ROUNDING:
                long = length
            elif trial.gradient @ trial.inward(direction) < 0.9 * slope:
                best, short = trial, length
            else:
                return trial
            length = min((short + long) / 2, 4 * length)
        return best

    def try_bounds(self, here: _Point) -> _Point:
        """Follow each coordinate to its bound, for a slope too gentle to descend by steps."""
        for i in np.flatnonzero(here.downhill):
            x = here.x.copy()
            x[i] = here.downhill[i] > 0
            trial = self.at(x)
            here = trial if trial.value < here.value else here
        return here

    def is_stationary(self, here: _Point) -> bool:
        """Whether some average of the gradients nearby vanishes, as it does at a kink too."""
        near = [p for p in self.seen if np.abs(p.x - here.x).max() <= _TOLERANCE]
        slopes = np.array([p.downhill for p in near if abs(p.value - here.value) <= _LEVEL])
        if not len(slopes):
            return False
        # The last row makes the weights sum to 1.
        matrix = np.vstack([slopes.T, np.ones(len(slopes))])
        return bool(nnls(matrix, np.eye(len(matrix))[-1])[1] <= _TOLERANCE)
