"""Hermite degrees whose dimension is finite, as it is at finite d.

The features of degree k span about d^k/k! dimensions. Their variances are products over k
independent eigenvalues: S = ε·Π a²c and S + N = ε·Π (a²c + h), with ε = k!·μ_k²/d^(k−1).
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.model.data.spectra import Spectrum

# Nodes per eigenvalue, which bound the cost however long the spectrum is.
NODES = {2: 48, 3: 24}


class Block(NamedTuple):
    """One degree. The last eigenvalue is averaged by `spectrum`, the others along axis 0."""

    spectrum: Spectrum
    epsilon: Array
    weights: Array  # They sum to μ_k².
    signal: Array  # Π a²c over the other eigenvalues.
    noise: Array  # Π (a²c + h) − signal.

    def averages(self, a2: Array, h: Array, y: Any, b: Any, omega: Any) -> tuple[Array, Array]:
        """The block's dimension per d, times ⟨SG⟩ and ⟨NG⟩, for G = 1/(ω + S·y + N·b)."""
        a2, h, y, b, omega = (x[None] for x in jnp.broadcast_arrays(a2, h, y, b, omega))
        total = self.signal + self.noise
        G, cG = self.spectrum.resolvent(
            self.epsilon * a2 * (self.signal * y + self.noise * b),
            omega + self.epsilon * h * total * b,
        )
        signal, noise = a2 * self.signal * cG, a2 * self.noise * cG + h * total * G
        return (self.weights * signal).sum(0), (self.weights * noise).sum(0)


def block(degree: int, power: Array, spectrum: Spectrum, a2: Array, h: Array, d: Array) -> Block:
    """The block of `degree` 2 or 3, whose Hermite coefficient squared is `power`."""
    values, weights = spectrum.nodes(NODES[degree])
    signal = a2[None] * values
    noise = jnp.broadcast_to(h, signal.shape)
    if degree == 3:
        i, j = np.triu_indices(len(values))
        weights = weights[i] * weights[j] * np.where(i == j, 1, 2)[:, None]
        signal, noise = signal[i] * signal[j], h[None] * (signal[i] + signal[j] + h[None])
    epsilon = math.factorial(degree) * power * (1 / d[None]) ** (degree - 1)
    return Block(spectrum.condensed(NODES[degree]), epsilon, power * weights, signal, noise)
