"""Polynomials in a mode's eigenvalue c, and their averages against G = 1/(ω + Θ(c))."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from dsmjax.model.data.spectra import Spectrum, Values
from dsmjax.numerics.derivatives import sparse_jvp
from dsmjax.numerics.elementary import shared


def total(terms: Iterable[Any]) -> Any:
    """`sum`, without its leading zero."""
    return functools.reduce(operator.add, terms)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polynomial:
    """Σ_k terms[k]·c^k. A power that is absent costs nothing."""

    terms: dict[int, Any]

    __array_ufunc__ = None  # So that a NumPy number on the left defers to this class.

    def __add__(self, other: Any) -> "Polynomial":
        return _collected([*self.terms.items(), *_terms(other)])

    def __mul__(self, other: Any) -> "Polynomial":
        return _collected((j + k, a * b) for j, a in _terms(self) for k, b in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    @property
    def line(self) -> tuple[Values, Values]:
        """α and β, of a polynomial αc + β."""
        return self.terms.get(1, 0.0), self.terms[0]

    @property
    def at_mean(self) -> Values:
        """The value at c = 1, which is the average if the degree is at most 1."""
        return total(self.terms.values())

    def against(self, moments: Sequence[Values]) -> Values:
        """The average, given that of each power of c."""
        return total(coefficient * moments[k] for k, coefficient in self.terms.items())


ONE = Polynomial({0: 1.0})


def _terms(value: Any) -> Iterable[tuple[int, Any]]:
    return value.terms.items() if isinstance(value, Polynomial) else [(0, value)]


def _collected(terms: Iterable[tuple[int, Any]]) -> Polynomial:
    sums: dict[int, Any] = {}
    for power, term in terms:
        sums[power] = sums[power] + term if power in sums else term
    return Polynomial(sums)


Average = Callable[[Polynomial], Values]


def against_G(spectrum: Spectrum, inverse: Polynomial) -> Average:
    """f ↦ ⟨f·G⟩ for G = 1/`inverse`, and f of degree 1 at most."""
    moments = _means(spectrum, *inverse.line)
    return lambda f: f.against(moments)


def against_GG(spectrum: Spectrum, first: Polynomial, second: Polynomial) -> Average:
    """f ↦ ⟨f·G·G′⟩, for f of degree 2 at most."""
    moments = spectrum.product(spectrum.resolvent(*first.line), spectrum.resolvent(*second.line))
    return lambda f: f.against(moments)


@jax.custom_jvp
def _means(spectrum: Spectrum, alpha: Values, beta: Values) -> tuple[Values, Values]:
    return spectrum.means(spectrum.resolvent(alpha, beta))


def _means_jvp(primals: Any, tangents: Any) -> Any:
    """The averages of G² are the slopes in α and β, at far less cost than the chain rule."""
    spectrum, alpha, beta = primals
    G = spectrum.resolvent(alpha, beta)
    values, (GG, cGG, ccGG) = shared((spectrum.means(G), spectrum.product(G, G)))

    def to_first_order(moved: Any) -> tuple[Values, Values]:
        other, a, b = moved
        plain, by_c = other.means(other.resolvent(alpha, beta))
        return plain - a * cGG - b * GG, by_c - a * ccGG - b * cGG

    return values, sparse_jvp(to_first_order, primals, tangents)


_means.defjvp(_means_jvp, symbolic_zeros=True)
