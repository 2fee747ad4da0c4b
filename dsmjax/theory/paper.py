"""The theorem of George and Macris as they state it, less a misprint in the third equation.

These four equations have unphysical roots too. `solve` finds the right one through the convex form
in `core/potential.py`, and reports what this file says of it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

Zeta = Float[Array, "*points 4"]
Number = Float[Array, "*#points"] | float


class Parameters(NamedTuple):
    """The numbers in the equations. `solve` gives them as `.parameters`."""

    a2: Number  # a² = exp(−2t)
    h: Number  # 1 − a²
    mu2: Number  # μ₁², of the activation
    v2: Number  # Σ_{k≥2} μ_k²·a^(2k)
    s2: Number  # Σ_{k≥2} μ_k²·(1 − a^(2k))
    nu2: Number  # ν₁², of the fold
    psi_D: Number
    psi_n: Number
    psi_p: Number
    lam: Number


def kappas(zeta: Zeta, q: Number, z: Number, p: Parameters) -> tuple[Array, Number, Array]:
    """χ = 1 + a²μ²ζ₁ + v²ζ₂    κ₁ = a²(μ²/χ + q)    κ₂ = h(μ² + q)    κ₃ = s² + v²/χ − z"""
    chi = 1 + p.a2 * p.mu2 * zeta[..., 0] + p.v2 * zeta[..., 1]
    return p.a2 * (p.mu2 / chi + q), p.h * (p.mu2 + q), p.s2 + p.v2 / chi - z


def K(zeta: Zeta, q: Number, z: Number, p: Parameters) -> Array:
    """𝒦(q, z) = ψ_D·ζ₄/(ν₁²·κ₁)"""
    return p.psi_D * zeta[..., 3] / (p.nu2 * kappas(zeta, q, z, p)[0])


def residual(zeta: Zeta, q: Number, z: Number, p: Parameters) -> Zeta:
    """The four ζ-equations, which are 0 at a root. The errors need q = 0 and z = −λ."""
    return equations(zeta, K(zeta, q, z, p), q, z, p)


def equations(zeta: Zeta, K: Number, q: Number, z: Number, p: Parameters) -> Zeta:
    """With ω = κ₃(1 + ζ₃)/ψp, and 𝒦 for ψ_D·ζ₄/(ν₁²κ₁), which is 0/0 if ϱ or σ is even:

    0 = ψn·κ₁²·ζ₁ + κ₁·𝒦·(κ₂ + ω) − κ₁
    0 = (1 + ζ₃)/ψp − κ₃·(1 + ζ₃)²·𝒦/ψp² − ζ₃
    0 = κ₁·ψn·ζ₁ + κ₂·𝒦 + κ₃·ψn·ζ₂ − ψp
    0 = ψ_D·ζ₄/(1 + ζ₄) + 𝒦·((1 − ν₁²)·κ₁ + κ₂ + ω) − 1
    """
    (z1, z2, z3, z4), (k1, k2, k3) = jnp.unstack(zeta, axis=-1), kappas(zeta, q, z, p)
    omega = k3 * (1 + z3) / p.psi_p
    rows = [
        p.psi_n * k1**2 * z1 + k1 * K * (k2 + omega) - k1,
        (1 + z3) / p.psi_p - k3 * (1 + z3) ** 2 * K / p.psi_p**2 - z3,
        k1 * p.psi_n * z1 + k2 * K + k3 * p.psi_n * z2 - p.psi_p,
        p.psi_D * z4 / (1 + z4) + K * ((1 - p.nu2) * k1 + k2 + omega) - 1,
    ]
    return jnp.stack(rows, axis=-1)


def errors(K: Array, dK_dq: Array, dK_dz: Array, p: Parameters) -> tuple[Array, Array]:
    """At q = 0 and z = −λ, with 1 − μ² = v² + s²:

    test  = 1 − 2hμ²·𝒦 − hμ⁴·∂𝒦/∂q + hμ²(1 − μ²)·∂𝒦/∂z
    train = 1 − hμ²·𝒦 − hλμ²·∂𝒦/∂z
    """
    test = 1 - p.h * p.mu2 * (2 * K + p.mu2 * dK_dq - (p.v2 + p.s2) * dK_dz)
    return test, 1 - p.h * p.mu2 * (K + p.lam * dK_dz)
