"""What the peers share: the pieces of the convex form, for ReLU on a linear manifold."""

import math
from typing import Any, NamedTuple

MU2 = math.pi / (2 * (math.pi - 1))  # μ₁² of the standardised ReLU.


class Setting(NamedTuple):
    a2: Any
    h: Any
    v2: Any
    s2: Any
    psi_D: Any
    psi_n: Any
    psi_p: Any
    lam: Any


def levels(t: Any, xp: Any = math) -> tuple[Any, Any, Any, Any]:
    """a², h, v² and s², from the arc-cosine kernel."""
    a2, h = xp.exp(-2 * t), -xp.expm1(-2 * t)
    angle = 2 * xp.asin(xp.sqrt(h / 2))
    s2 = (math.pi / 2 * h - xp.sin(angle) + angle * a2) / (math.pi - 1)
    v2 = (a2 * xp.asin(a2) - a2 * a2 / (1 + xp.sin(angle))) / (math.pi - 1)
    return a2, h, v2, s2


def averages(alpha: float, beta: float, psi_D: float) -> tuple[float, ...]:
    """⟨G⟩, ⟨cG⟩, ⟨G²⟩, ⟨cG²⟩ and ⟨c²G²⟩, for G = 1/(αc + β)."""
    b = beta + alpha * (1 / psi_D - 1)
    root = math.sqrt(b * b + 4 * alpha * beta)
    r = 2 * beta / (b + root)
    G = 1 / (alpha * r + beta)
    by_alpha, by_beta = -r * (r + 1 / psi_D - 1) / root, (1 - r) / root
    GG = G * G
    return (
        G,
        r * G,
        GG * (1 + alpha * by_beta),
        GG * (r + alpha * by_alpha),
        GG * (r * r - beta * by_alpha),
    )


def first_guess(s: Setting) -> tuple[Any, Any]:
    """y and ω in closed form: the start that dsmjax uses, so that no peer is handicapped."""
    signal = s.v2 + s.a2 * MU2 / (1 + s.psi_p * (1 + 1 / s.psi_D))
    ridge = s.lam + s.s2 + s.h * MU2 / (1 + s.psi_p)
    load = s.psi_p / s.psi_n
    b, c = ridge + signal * (1 - load), 4 * load * ridge * signal
    wide = abs(b) + (b * b + c) ** 0.5
    omega = ((b > 0) * wide + (b <= 0) * c / wide) / (2 * s.psi_p)
    return omega / (omega + signal / s.psi_n), omega


def errors(K: Any, dK_dq: Any, dK_dz: Any, s: Setting) -> tuple[Any, Any]:
    test = 1 - s.h * MU2 * (2 * K + MU2 * dK_dq - (1 - MU2) * dK_dz)
    return test, 1 - s.h * MU2 * (K + s.lam * dK_dz)
