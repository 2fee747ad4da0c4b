"""The errors in 80-digit arithmetic, from the convex function Φ and nothing of the package.

Φ has one stationary point, so a crude bracketing search followed by `mpmath.findroot` cannot
land on a wrong one. Derivatives are central differences.
"""

import functools
import math

import mpmath
from scipy.optimize import brentq

mp = mpmath.mp.clone()
mp.dps = 80
STEP = mp.mpf(10) ** -20


def relu_kernel(slope=0):
    """μ₁², and c(γ) = E[ϱ(u)ϱ(v)], of the standardised leaky ReLU."""
    odd, even = (1 + mp.mpf(slope)) ** 2, (1 - mp.mpf(slope)) ** 2
    variance = odd + even * (1 - 2 / mp.pi)

    def c(gamma):
        of_abs = 2 / mp.pi * (mp.sqrt(1 - gamma**2) + gamma * mp.asin(gamma) - 1)
        return (odd * gamma + even * of_abs) / variance

    return odd / variance, c


def erf_kernel(gain=1):
    k = 2 * mp.mpf(gain) ** 2 / (1 + 2 * mp.mpf(gain) ** 2)
    return k / mp.asin(k), lambda gamma: mp.asin(k * gamma) / mp.asin(k)


def sign_kernel():
    return 2 / mp.pi, lambda gamma: 2 / mp.pi * mp.asin(gamma)


def identity_kernel():
    return mp.mpf(1), lambda gamma: gamma


def variances(kernel, t):
    """v² and s²."""
    mu2, c = kernel
    a2 = mp.exp(-2 * mp.mpf(t))
    return c(a2) - a2 * mu2, 1 - c(a2) - (1 - a2) * mu2


def manifold(psi_D, power=0):
    """(α, β) ↦ ⟨1/(αc + β)⟩, ⟨c/(αc + β)⟩."""

    def averages(alpha, beta):
        slope, shift = alpha * (1 - mp.mpf(power)), beta + alpha * power
        b = shift + slope * (1 / mp.mpf(psi_D) - 1)
        r = 2 * shift / (b + mp.sqrt(b * b + 4 * slope * shift))
        return 1 / (slope * r + shift), ((1 - mp.mpf(power)) * r + power) / (slope * r + shift)

    return averages


def atoms(eigenvalues):
    values = [mp.mpf(c) * len(eigenvalues) / mp.fsum(eigenvalues) for c in eigenvalues]
    return lambda alpha, beta: tuple(
        mp.fsum(c**k / (alpha * c + beta) for c in values) / len(values) for k in (0, 1)
    )


def errors(averages, kernel, *, t, psi_n, psi_p, lam, m=math.inf):
    """The test, train and score errors. The last holds for Gaussian data only."""
    mu2, (v2, s2), a2 = kernel[0], variances(kernel, t), mp.exp(-2 * mp.mpf(t))
    h, lam, per_draw = 1 - a2, mp.mpf(lam), 1 / mp.mpf(m)

    def equations(q, ridge, *logs):
        y, y2, g = map(mp.exp, logs)
        b = y2 + (y - y2) * per_draw + q
        R, cR = averages(g * mu2 * a2 * (y + q), 1 + g * mu2 * h * b)
        signal, noise = g * (mu2 * a2 * cR + v2), g * (mu2 * h * R + s2)
        return [
            mp.log(y * (1 + (signal + noise * per_draw) / psi_n)),
            mp.log(y2 * (1 + noise * per_draw / psi_n)),
            mp.log(((y + q) * signal + b * noise + g * ridge) / psi_p),
        ], b - b * b * h * mu2 * g * R

    def bracketed(index, known):
        """The unknowns before `index` at their root, given those from it on."""
        if index == 0:
            return known
        if index == 2 and m == math.inf:
            return bracketed(1, [0.0, *known])

        def residual(x):
            return float(equations(0, lam, *bracketed(index - 1, [x, *known]))[0][index - 1])

        ends = (-130, 130) if index == 3 else (-300, 1)
        return bracketed(index - 1, [brentq(residual, *ends, xtol=1e-9), *known])

    start = bracketed(3, [])

    @functools.cache
    def loss(q, ridge):
        root = mp.findroot(lambda *logs: equations(q, ridge, *logs)[0], start, tol=1e-140)
        return equations(q, ridge, *root)[1]

    dq = STEP * math.exp(min(start[:2]))
    test = (loss(dq, lam) - loss(-dq, lam)) / (2 * dq)
    by_log_lam = (loss(0, lam * (1 + STEP)) - loss(0, lam * (1 - STEP))) / (2 * STEP)
    return test, loss(0, lam) - by_log_lam, (test - a2 * averages(a2, h)[1]) / h
