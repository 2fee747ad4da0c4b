"""Every variant of the theory is one ridge regression, described by its modes and its rows.

*Modes* are the orthogonal functions that the features are made of. The variance of each has a
part that follows the data and a part that follows the noise. *Row types* are what a sample adds
to the regression: each holds a share of those parts. All numbers have one value per point.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from dsmjax.model.data.spectra import Spectrum, Values
from dsmjax.numerics.derivatives import reciprocal
from dsmjax.numerics.flags import stand_in
from dsmjax.numerics.solvers.newton import Unknowns

from .averages import Polynomial, total

Parts = Mapping[str, Any]  # A quantity's "signal" part and its "noise" part.


class RowType(NamedTuple):
    """ν rows per sample, which together hold `shares` of each part."""

    shares: Parts
    inverse_count: Any  # 1/ν. None is 0, for which y = 1 needs no unknown. Such rows come last.

    def of(self, parts: Parts) -> Any:
        return total(share * parts[name] for name, share in self.shares.items())


def row_types(m: Values | None) -> tuple[RowType, ...]:
    """With m noise draws: their mean, S + N/m in one row, and the rest of N in m − 1 rows."""
    if m is None:  # Infinitely many.
        return RowType({"signal": 1.0}, 1.0), RowType({"noise": 1.0}, None)
    each = reciprocal(m)
    rest = stand_in(each < 1, 1 - each, 1e-30)  # Never 0, so that m = 1 is a limit like any other.
    return RowType({"signal": 1.0, "noise": each}, 1.0), RowType({"noise": rest}, each / rest)


class Modes(NamedTuple):
    """One mode for each eigenvalue c of `spectrum`, or `count` of them for each of a list."""

    spectrum: Spectrum
    variance: Parts  # Polynomials in c.
    count: Any = None  # Per d. If given, it and `variance` have a leading axis.


class Target(NamedTuple):
    """What the features are fitted to: Σ gain·(that part of the input x_t).

    So each part has the variance Y = gain²·input, and with a linear mode the covariance
    C = μ₁·gain·input. Y_r and C_r are row type r's shares of those.
    """

    gains: Parts
    inputs: Parts  # The variances a²c and h of the input's parts.
    mu2: Any  # μ₁². A linear mode has μ₁² times those variances.


@jax.tree_util.register_static
class Activation(enum.Enum):
    LINEAR = enum.auto()  # Known to have the linear modes alone.
    GENERAL = enum.auto()


class Problem(NamedTuple):
    modes: tuple[Modes, ...]  # The linear ones come first. Only they meet the target.
    white: Parts  # The total variance of modes too many and too small to count.
    rows: tuple[RowType, ...]
    target: Target
    psi_n: Values
    psi_p: Values
    ridge: Values  # λ
    activation: Activation

    @property
    def spectrum(self) -> Spectrum:
        return self.modes[0].spectrum

    def fit(self, x: Unknowns) -> "Fit":
        """Name the unknowns: y for each row type with finitely many rows, and then ω."""
        y = (*x[:-1], *[1.0] * (len(self.rows) + 1 - len(x)))
        return Fit(y, x[-1], self.ridge)

    def weigh(self, fit: "Fit", parts: Parts) -> Any:
        """Σ_r y_r·(row type r's share of `parts`). Of a mode's variance, this is Θ."""
        return total(y * row.of(parts) for y, row in zip(fit.y, self.rows, strict=True))

    def total_share(self, fit: "Fit", part: str) -> Values:
        """Σ_r y_r·(row type r's share of one part)."""
        pairs = zip(fit.y, self.rows, strict=True)
        return total(y * row.shares[part] for y, row in pairs if part in row.shares)

    def inverse_G(self, fit: "Fit", modes: Modes) -> Polynomial:
        """ω + Θ."""
        return self.weigh(fit, modes.variance) + fit.omega

    def sum_over_modes(self, average: Callable[[Modes], Any]) -> Any:
        """Σ′, of a pytree. `average` takes the mean over one family's eigenvalues."""

        def of_family(modes: Modes) -> Any:
            if modes.count is None:
                return average(modes)
            each = jax.vmap(lambda variance: average(Modes(modes.spectrum, variance)))
            return jax.tree.map(lambda x: (modes.count * x).sum(0), each(modes.variance))

        return jax.tree.map(lambda *terms: total(terms), *map(of_family, self.modes))


class Fit(NamedTuple):
    """The unknowns at one ridge."""

    y: tuple[Any, ...]  # The share of each row type's rows that the fit leaves free.
    omega: Values  # The ridge that a mode feels.
    ridge: Values
