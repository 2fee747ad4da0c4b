"""The paper's four ζ-equations for ReLU on a linear manifold, in NumPy, JAX or plain floats."""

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


def ratios(zeta: Any, q: Any, z: Any, s: Setting) -> tuple[list[Any], Any]:
    """The equations as ratios that must be 1, and 𝒦.

    The first two are differences of the paper's, which removes their cancellation. In the logs
    of ζ and of these ratios, the only root is the physical one.
    """
    z1, z2, z3, z4 = zeta
    chi = 1 + s.a2 * MU2 * z1 + s.v2 * z2
    k1, k2, k3 = s.a2 * (MU2 / chi + q), s.h * (MU2 + q), s.s2 + s.v2 / chi - z
    omega, K = k3 * (1 + z3) / s.psi_p, s.psi_D * z4 / k1
    signal, latent = s.psi_n * k1 * z1, s.psi_D * z4 / (1 + z4)
    linear = signal + k2 * K
    return [
        signal / latent,
        s.psi_p * z3 / (1 + z3) / linear,
        (linear + k3 * s.psi_n * z2) / s.psi_p,
        latent + K * (k2 + omega),
    ], K


def first_guess(s: Setting) -> tuple[Any, Any]:
    """y and ω in closed form: the start that dsmjax uses, so that no peer is handicapped."""
    signal = s.v2 + s.a2 * MU2 / (1 + s.psi_p * (1 + 1 / s.psi_D))
    ridge = s.lam + s.s2 + s.h * MU2 / (1 + s.psi_p)
    load = s.psi_p / s.psi_n
    b, c = ridge + signal * (1 - load), 4 * load * ridge * signal
    wide = abs(b) + (b * b + c) ** 0.5
    omega = ((b > 0) * wide + (b <= 0) * c / wide) / (2 * s.psi_p)
    return omega / (omega + signal / s.psi_n), omega


def first_zeta(s: Setting) -> list[Any]:
    y, omega = first_guess(s)
    alpha, beta = s.a2 * MU2 * y, omega + s.h * MU2
    b = beta + alpha * (1 / s.psi_D - 1)
    r = 2 * beta / (b + (b * b + 4 * alpha * beta) ** 0.5)
    K = 1 / (alpha * r + beta)
    linear = (alpha * r + s.h * MU2) * K
    zeta3 = linear * omega / (s.s2 + s.v2 * y + s.lam)
    return [r * K / s.psi_n, 1 / (omega * s.psi_n), zeta3, K * alpha / s.psi_D]


def errors(K: Any, dK_dq: Any, dK_dz: Any, s: Setting) -> tuple[Any, Any]:
    test = 1 - s.h * MU2 * (2 * K + MU2 * dK_dq - (1 - MU2) * dK_dz)
    return test, 1 - s.h * MU2 * (K + s.lam * dK_dz)
