"""The ζ-equations, reduced to the stationary point of a convex function.

The unknowns are y = 1/χ, y₂ (with m noise draws per sample) and ω. Each Hermite degree of the
features is a block whose variance θ = S·(y + q) + N·b has a part S that follows the data and a
part N that follows the noise, where b = y₂ + (y − y₂)/m + q. With G = 1/(ω + θ), and with
signal = Σ⟨SG⟩ and noise = Σ⟨NG⟩ summed over the blocks,

    y·(1 + (signal + noise/m)/ψn) = 1
    y₂·(1 + noise/(m·ψn)) = 1
    (y + q)·signal + b·noise + λ/ω = ψp.

A degree with far more than d dimensions has G = 1/ω. As d → ∞ that is every degree but the
first, and together they have S = v² and N = s². docs/model.md has the derivation.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.model.data.spectra import Spectrum
from dsmjax.numerics.elementary import reciprocal, shared
from dsmjax.numerics.solvers.newton import Unknowns

from .finite_size import Block


@jax.tree_util.register_static
class Features(enum.Enum):
    LINEAR = enum.auto()
    NONLINEAR = enum.auto()


class Problem(NamedTuple):
    """The equations' parameters, each with one value per point."""

    spectrum: Spectrum
    mu2: Any  # μ₁²
    a2: Any
    h: Any
    v2: Any
    s2: Any
    psi_n: Any
    psi_p: Any
    ridge: Any  # λ, or the paper's −z.
    m: Any = None  # None is ∞, and drops y₂.
    blocks: tuple[Block, ...] = ()  # Higher degrees of finite dimension, left out of v² and s².
    features: Features = Features.NONLINEAR
    q: Any = None  # The weight of the test loss. None is 0, at no cost.
    q_linear: Any = None  # The paper's q, which weighs the linear block alone.


class State(NamedTuple):
    """What the linear block looks like at given unknowns."""

    y: Array
    omega: Array
    y2: Any
    b: Any
    kappa1: Array
    kappa2: Array
    G: Array  # ⟨G⟩, the paper's 𝒦.
    cG: Array  # ⟨cG⟩


def _plus(x: Any, term: Any) -> Any:
    return x if term is None else x + term


def state(x: Unknowns, p: Problem) -> State:
    y, y2, omega = x if p.m is not None else (x[0], 1.0, x[1])
    b = _plus(y2 if p.m is None else y2 * (1 - 1 / p.m) + y / p.m, p.q)
    kappa1 = p.a2 * _plus(p.mu2 * _plus(y, p.q), p.q_linear)
    kappa2 = p.h * _plus(p.mu2 * b, p.q_linear)
    kappa1, kappa2 = shared((kappa1, kappa2))
    return State(y, omega, y2, b, kappa1, kappa2, *p.spectrum.resolvent(kappa1, omega + kappa2))


def equations(x: Unknowns, p: Problem) -> list[tuple[Any, Any]]:
    """The two sides of each equation."""
    s = state(x, p)
    g = reciprocal(s.omega)
    signal, noise = p.v2 * g + p.a2 * p.mu2 * s.cG, p.s2 * g + p.h * p.mu2 * s.G
    for block in p.blocks:
        more_signal, more_noise = block.averages(p.a2, p.h, _plus(s.y, p.q), s.b, s.omega)
        signal, noise = signal + more_signal, noise + more_noise
    signal, noise = shared((signal, noise))
    on_samples = s.y * (signal if p.m is None else signal + noise / p.m)
    sides = [(s.y + on_samples * (1 / p.psi_n), 1.0)]
    if p.m is not None:
        sides.append((s.y2 * (1 + noise / (p.m * p.psi_n)), 1.0))

    # The last equation counts how the ψp features are spent. One term of it has a capacity, and
    # is flat when nearly full. Near there, counting the share left vacant is the same equation,
    # but quick to solve and free of cancellation.
    if p.features is Features.LINEAR:
        capacity, filled, vacant = 1.0, s.kappa1 * s.cG + s.kappa2 * s.G, s.omega * s.G
        rest = p.ridge * g
    else:
        capacity, filled, vacant = p.psi_n, on_samples, s.y
        rest = p.ridge * g + (noise if p.m is None else noise * s.y2 * (1 - 1 / p.m))
        if p.q is not None:
            rest += p.q * (signal + noise)
        if p.q_linear is not None:
            rest += p.q_linear * (p.a2 * s.cG + p.h * s.G)
    is_near = (capacity < 1.5 * p.psi_p) & (p.psi_p < 1.5 * capacity)
    capacity = jnp.where(is_near, capacity, 0)
    excess = p.psi_p - capacity
    surplus = jnp.where(excess > 0, excess, 0)
    left = capacity * vacant + surplus
    right = jnp.where(is_near, 0.0, 1.0) * filled + rest + (surplus - excess)
    # Times ω, which keeps the derivatives regular where ω vanishes with λ.
    return [*sides, (s.omega * left, s.omega * right)]


def loss(x: Unknowns, p: Problem) -> Array:
    """L = b − b²hμ²⟨G⟩, the minimum of train loss + penalty + q·test loss, without cancellation."""
    s = state(x, p)
    return s.b * (s.omega * s.G + s.kappa1 * s.cG)


def start(p: Problem) -> Unknowns:
    """The root for features of infinite dimension, given what ψp of them leave of each variance."""
    signal = p.v2 + p.a2 * p.mu2 / (1 + p.psi_p * p.spectrum.mean_square)
    noise = p.s2 + p.h * p.mu2 / (1 + p.psi_p)
    for block in p.blocks:
        more_signal, more_noise = block.averages(p.a2, p.h, 0.0, 0.0, 1.0)
        signal, noise = signal + more_signal, noise + more_noise
    load = p.psi_p * (1 / p.psi_n)
    ridge = p.ridge + noise
    if p.m is not None:
        signal += noise / p.m
        ridge = p.ridge + noise * (1 - 1 / p.m) * jnp.maximum(1 - load / p.m, 0)
    # ω solves ψp·ω² − b·ω − ridge·signal/ψn = 0.
    b = ridge + signal * (1 - load)
    wide = jnp.abs(b) + jnp.sqrt(b * b + 4 * load * ridge * signal)
    omega = jnp.where(b > 0, wide, 4 * load * ridge * signal / wide) / (2 * p.psi_p)
    y = omega / (omega + signal * (1 / p.psi_n))
    return (y, omega) if p.m is None else (y, omega / (omega + noise / (p.m * p.psi_n)), omega)
