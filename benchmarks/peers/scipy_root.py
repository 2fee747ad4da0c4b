"""A warm-started `scipy.optimize.root` loop, with finite differences for 𝒦's derivatives."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import scipy.optimize

from .paper import Setting, errors, first_zeta, levels, ratios


class Solver:
    """Solves one point at a time, starting from the last root."""

    def __init__(self) -> None:
        self._last = None

    def errors(
        self, t: float, psi_D: float, psi_n: float, psi_p: float, lam: float
    ) -> tuple[float, float]:
        """The test and train errors."""
        s = Setting(*levels(t), psi_D, psi_n, psi_p, lam)
        root = self._root(self._last, 0, -lam, s)
        if root is None:
            root = self._root(np.log(first_zeta(s)), 0, -lam, s)
        self._last = root

        def K(q: float, z: float) -> float:
            moved = root if (q, z) == (0, -lam) else self._root(root, q, z, s)
            return math.nan if moved is None else ratios(np.exp(moved).tolist(), q, z, s)[1]

        if root is None:
            return math.nan, math.nan
        # Steps on the scale of the terms that q and z are added to.
        zeta = np.exp(root)
        y = 1 / (1 + s.a2 * zeta[0] + s.v2 * zeta[1])
        dq, dz = 1e-5 * y, 1e-5 * (s.s2 + lam)
        dK_dq = (K(dq, -lam) - K(-dq, -lam)) / (2 * dq)
        dK_dz = (K(0, dz - lam) - K(0, -dz - lam)) / (2 * dz)
        return errors(K(0, -lam), dK_dq, dK_dz, s)

    @staticmethod
    def _root(start: np.ndarray | None, q: float, z: float, s: Setting) -> np.ndarray | None:
        def residual(logs: np.ndarray) -> list[float]:
            zeta = map(math.exp, logs.tolist())
            return [math.log(ratio) for ratio in ratios(zeta, q, z, s)[0]]

        if start is None:
            return None
        try:
            found = scipy.optimize.root(residual, start, tol=1e-13)
        except (ArithmeticError, ValueError):
            return None
        return found.x if np.abs(found.fun).max() < 1e-11 else None


def grid_errors(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Test and train errors on the outer product of t, psi_D, psi_n, psi_p and lam: (2, points)."""
    solver = Solver()
    points = itertools.product(*(axis.tolist() for axis in axes.values()))
    return np.array([solver.errors(*point) for point in points]).T
