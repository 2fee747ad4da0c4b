"""The test and train errors."""

from typing import NamedTuple

from dsmjax.model.data.spectra import Values

from .averages import total
from .conditioning import solve_pair_system
from .pairs import mean_fit_errors, overlaps, pair_system
from .problem import Fit, Parts, Problem


class Errors(NamedTuple):
    test: Values
    train: Values
    fluctuation: Values  # What `test` exceeds the test error of the mean fit by.


def pair_errors(fit: Fit, other: Fit, of_mean_fit: Parts, p: Problem) -> Errors:
    """test = Σ_r E_r        train = Σ_r y_r·y′_r·E_r"""
    H, b = overlaps(fit, other, p), [row.of(of_mean_fit) for row in p.rows]
    beyond, _ = pair_system(*solve_pair_system(b, H, fit, other, p), H, fit, other, p)
    E = [b_r + more for b_r, more in zip(b, beyond, strict=True)]
    train = total(y * y2 * E_r for y, y2, E_r in zip(fit.y, other.y, E, strict=True))
    return Errors(total(E), train, total(beyond))


def ridge_errors(fit: Fit, p: Problem) -> Errors:
    return pair_errors(fit, fit, mean_fit_errors(fit, fit, p), p)
