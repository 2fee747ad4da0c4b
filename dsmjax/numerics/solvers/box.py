"""The global minimum of a function on the unit box: a quasi-random design, then local descents.

SciPy descends, by SLSQP, whose BFGS steps and backtracking can follow a kink to its lowest point.
What SciPy lacks is here: the choice of starts, a way across plateaus and jumps, and a test of
convergence that holds at a kink.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float
from scipy.optimize import minimize, nnls
from scipy.stats import qmc

Vector = Float[np.ndarray, " size"]
Objective = Callable[[Vector], tuple[ArrayLike, ArrayLike]]  # Returns the value and the gradient.

_TOLERANCE = 1e-5  # On the gradient, and on how near a point must be for its gradient to count.
_JUMP = 1e-7  # A nearby point whose value differs by more is beyond a jump.
_ROUNDING = 1e-14
_FIRST_STEP = 0.05
_MOST_STEPS, _MOST_RESTARTS = 200, 8


class BoxMinimum(NamedTuple):
    x: Vector
    value: float  # inf if the function failed everywhere.
    converged: bool
    evaluations: int


class _Evaluation(NamedTuple):
    x: Vector
    value: float
    gradient: Vector


def minimise(objective: Objective, size: int, samples: int, starts: int) -> BoxMinimum:
    """Sample [0, 1]^size at `samples` points, and descend from at most `starts` of them."""
    search = _LocalSearch(objective)
    design = sorted(map(search.at, spread(size, samples)), key=_value)
    best = min(map(search.descend, _local_minima(design)[:starts]), key=_value)
    # The design can miss a narrow valley beside this one, most of all on a face of the box.
    if (beside := search.scan_axes(best, 2 * samples // size)) is not best:
        best = search.descend(beside)
    return BoxMinimum(best.x, best.value, search.is_stationary(best), len(search.seen))


def spread(size: int, count: int) -> Float[np.ndarray, "count size"]:
    """Points that fill the box evenly, the same in every call."""
    return qmc.Halton(size, seed=0).random(count)  # pyright: ignore[reportCallIssue]


def _value(point: _Evaluation) -> float:
    return point.value


def _local_minima(design: list[_Evaluation]) -> list[_Evaluation]:
    """Those of the sorted points that are lower than their nearest neighbours."""
    x = np.array([point.x for point in design])
    nearest = (np.argsort(np.linalg.norm(x - row, axis=1))[: x.shape[1] + 2] for row in x)
    return [design[i] for i, neighbours in enumerate(nearest) if neighbours.min() == i]


class _LocalSearch:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.seen: list[_Evaluation] = []

    def at(self, x: Vector) -> _Evaluation:
        # SLSQP reaches a bound only to within its rounding errors.
        x = np.where(np.abs(x - 0.5) > 0.5 - 1e-11, x > 0.5, x)
        value, gradient = map(np.asarray, self.objective(x))
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            value, gradient = math.inf, 0 * x
        self.seen.append(_Evaluation(x, float(value), gradient))
        return self.seen[-1]

    def descend(self, here: _Evaluation) -> _Evaluation:
        """Restart for as long as that helps, since a kink can spoil the BFGS matrix."""
        for _ in range(_MOST_RESTARTS):
            there = here if self.is_stationary(here) else self.slsqp(here)
            there = self.scan_axes(there, 2)  # A slope too gentle for steps may run to a bound.
            if there is here:
                break
            here = there
        return here

    def slsqp(self, start: _Evaluation) -> _Evaluation:
        if start.value == math.inf:
            return start
        # The first step is minus the gradient, and a long one would leave this valley.
        inward = np.where(start.x == (start.gradient < 0), 0, start.gradient)
        scale, first = _FIRST_STEP / np.abs(inward).max(), len(self.seen)

        def scaled(x: Vector) -> tuple[float, Vector]:
            point = self.at(x)
            return scale * min(point.value - start.value, 1.0), scale * point.gradient

        options = {"ftol": scale * _ROUNDING, "maxiter": _MOST_STEPS}
        box = [(0, 1)] * len(start.x)
        minimize(scaled, start.x, jac=True, method="SLSQP", bounds=box, options=options)
        return min(start, *self.seen[first:], key=_value)

    def scan_axes(self, here: _Evaluation, count: int) -> _Evaluation:
        """Move each coordinate in turn to the best of `count` values from 0 to 1, if that helps."""
        for axis in np.eye(len(here.x), dtype=bool):
            line = (np.where(axis, place, here.x) for place in np.linspace(0, 1, count))
            here = min(here, *map(self.at, line), key=_value)
        return here

    def is_stationary(self, here: _Evaluation) -> bool:
        """Whether some average of the gradients nearby vanishes, or only points out of the box.

        Unlike a small gradient, that also holds at the bottom of a kink.
        """
        level = (p for p in self.seen if abs(p.value - here.value) <= _JUMP)
        gradients = [p.gradient for p in level if np.abs(p.x - here.x).max() <= _TOLERANCE]
        normals = np.diag(1.0 * (here.x == 1) - (here.x == 0))
        # The last row makes the gradients' weights sum to 1.
        is_gradient = np.repeat([0, 1], [len(normals), len(gradients)])
        matrix = np.vstack([np.vstack([normals, *gradients]).T, is_gradient])
        return bool(nnls(matrix, np.eye(len(matrix))[-1])[1] <= _TOLERANCE)
