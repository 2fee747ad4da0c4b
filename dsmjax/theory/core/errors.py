"""The test and train errors."""

from typing import NamedTuple

import jax

from dsmjax.model.data.spectra import Values
from dsmjax.numerics.elementary import shared
from dsmjax.numerics.solvers.newton import Unknowns, implicit

from .averages import total
from .conditioning import solve_pair_system
from .pairs import mean_fit_errors, overlaps, pair_system, penalised_loss
from .problem import Fit, Parts, Problem, RowType
from .root import equations


class CoreErrors(NamedTuple):
    test: Values
    train: Values
    mean_fit: Values  # Σ_r b_r, the test error of the mean fit alone.
    fluctuation: Values  # The rest of `test`.


def pair_errors(fit: Fit, other: Fit, of_mean_fit: Parts, p: Problem) -> CoreErrors:
    """test = Σ_r E_r        train = Σ_r y_r·y′_r·E_r"""
    H, b = overlaps(fit, other, p), [row.of(of_mean_fit) for row in p.rows]
    kE, Z = shared(solve_pair_system(b, H, fit, other, p))
    beyond, _ = pair_system(kE, Z, H, fit, other, p)
    E = [b_r + more for b_r, more in zip(b, beyond, strict=True)]
    train = total(y * y2 * E_r for y, y2, E_r in zip(fit.y, other.y, E, strict=True))
    return CoreErrors(total(E), train, total(b), total(beyond))


def ridge_errors(fit: Fit, p: Problem) -> CoreErrors:
    return pair_errors(fit, fit, mean_fit_errors(fit, fit, p), p)


def errors_by_derivatives(root: Unknowns, p: Problem) -> tuple[Values, Values]:
    """test = ∂L/∂q        train = L − λ·∂L/∂λ        with y_r + q for y_r, at q = 0

    This defines what `ridge_errors` gives without a derivative, and the tests compare the two.
    """

    def loss(q: Values, ridge: Values) -> tuple[Values, Values]:
        tested = RowType(dict.fromkeys(p.white, q), inverse_count=None)
        moved = p._replace(rows=(*p.rows, tested), ridge=ridge)
        L = penalised_loss(moved.fit(implicit(equations, root, moved)), moved)
        return L.sum(), L  # The points are independent.

    (by_q, by_ridge), L = jax.grad(loss, (0, 1), has_aux=True)(0 * p.ridge, p.ridge)
    return by_q, L - p.ridge * by_ridge
