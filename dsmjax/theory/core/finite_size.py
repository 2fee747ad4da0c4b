"""Hermite degrees that have too few modes to be white, as they do at finite d.

The features of degree k span about d^k/k! dimensions. Their variances are products over k
independent eigenvalues: S = ε·Π a²c and S + N = ε·Π (a²c + h), with ε = k!·μ_k²/d^(k−1).
"""

import math

import jax.numpy as jnp
import numpy as np

from dsmjax.model.data.spectra import Spectrum, Values

from .averages import Polynomial
from .problem import Modes, Parts

# Nodes per eigenvalue, which bound the cost however long the spectrum is.
NODES_BY_DEGREE = {2: 48, 3: 24}


def modes_of_degree(
    degree: int, power: Values, spectrum: Spectrum, a2: Values, h: Values, d: Values
) -> Modes:
    """Degree 2 or 3, of Hermite `power` μ_k². Its last eigenvalue is c, and the rest are listed."""
    values, weights = spectrum.nodes(NODES_BY_DEGREE[degree])
    a2, h = a2[None], h[None]
    signal = a2 * values
    noise = jnp.broadcast_to(h, signal.shape)
    if degree == 3:
        i, j = np.triu_indices(len(values))
        weights = weights[i] * weights[j] * np.where(i == j, 1, 2)[:, None]
        signal, noise = signal[i] * signal[j], h * (signal[i] + signal[j] + h)
    count = jnp.minimum(d, 1e30)[None] ** (degree - 1) / math.factorial(degree)
    signal, noise = signal * power / count, noise * power / count
    variance = {
        "signal": Polynomial({1: a2 * signal}),
        "noise": Polynomial({1: a2 * noise, 0: h * (signal + noise)}),
    }
    return Modes(spectrum.condensed(NODES_BY_DEGREE[degree]), variance, count * weights)


def without_degree(white: Parts, degree: int, power: Values, a2: Values, h: Values) -> Parts:
    """What is left white once that degree has modes of its own."""
    taken = {"signal": a2**degree, "noise": h * sum(a2**k for k in range(degree))}
    return {name: jnp.abs(white[name] - power * taken[name]) for name in white}
