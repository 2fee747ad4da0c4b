"""Message passing (GAMP) on one finite problem: an estimate of E* that uses no replica formula."""

import numpy as np


def denoising_error(fold, *, psi_D, t, d, seed, steps=15):
    """(a²/h)·‖x − x̂‖²/d for one draw of x = fold(Mξ/√D), with x̂ inferred from x_t and M."""
    rng = np.random.default_rng(seed)
    latents = round(psi_D * d)
    a, h = np.exp(-t), -np.expm1(-2 * t)
    matrix = rng.standard_normal((d, latents)) / np.sqrt(latents)
    xi = rng.standard_normal(latents)
    # On the sphere, which has the same limit and less scatter.
    x = fold(matrix @ xi * np.sqrt(latents) / np.linalg.norm(xi))
    noisy = a * x + np.sqrt(h) * rng.standard_normal(d)

    w = np.linspace(-6, 6, 121)
    mean, variance, pull = np.zeros(latents), 1.0, np.zeros(d)
    for _ in range(steps):
        centre = matrix @ mean - variance * pull
        candidates = fold(centre[:, None] + np.sqrt(variance) * w)
        log_weights = -(w**2) / 2 - (noisy[:, None] - a * candidates) ** 2 / (2 * h)
        weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        shift = weights @ w
        pull = shift / np.sqrt(variance)
        precision = np.mean(1 - weights @ w**2 + shift**2) / (variance * psi_D)
        variance = 1 / (1 + precision)
        mean = variance * (precision * mean + matrix.T @ pull)
    return a**2 / h * np.mean((x - (weights * candidates).sum(1)) ** 2)
