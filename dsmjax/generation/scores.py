"""Scores at every time, to drive the sampler. Each is called as `score(t, x)`."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from dsmjax.model.checks import check, one_number
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag, stand_in
from dsmjax.numerics.tracing import is_traced

from .arguments import points, rows
from .network import ScoreNetwork


def _resolvable(data: Array, spread: Array) -> Array:
    """`data`, unless their variance is so near underflow that they would pass for one point."""
    is_lost = (spread > 0) & (spread < 1e-140)
    if not is_traced(is_lost) and is_lost:
        raise ValueError(f"the data's spread is {spread:.3g}, below 1e-140; scale them to about 1")
    return flag(~is_lost, data)


class GaussianScore(eqx.Module):
    """The exact score −(a²C + h)⁻¹x of data N(0, C)."""

    eigenvalues: Float[Array, " d"]
    eigenvectors: Float[Array, "d d"]

    def __init__(self, covariance: ArrayLike) -> None:
        C = check(covariance=covariance)["covariance"]
        if C.ndim != 2 or not C.size or C.shape[0] != C.shape[1]:
            raise ValueError(f"covariance must be a square matrix, got shape {C.shape}")
        values, self.eigenvectors = jnp.linalg.eigh(C)
        if not is_traced(values):
            rounding = 1e-6 * np.abs(C).max()
            if values[0] < -rounding or np.abs(C - C.T).max() > rounding:
                raise ValueError("covariance must be symmetric and positive semi-definite")
        # The sampler resolves every eigenvalue above 0, so those that are only rounding must go.
        weights = jnp.abs(self.eigenvectors)
        noise = 16 * np.finfo(float).eps * (weights * (jnp.abs(C) @ weights)).sum(0)
        self.eigenvalues = _resolvable(stand_in(values > noise, values, 0.0), values[-1] ** 0.5)

    @property
    def d(self) -> int:
        return len(self.eigenvalues)

    def __call__(self, t: ArrayLike, x: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
        a2, h = signal_and_noise(one_number("t", t))
        scaled = self.eigenvectors / (a2 * self.eigenvalues + h)[None]
        return -(points(x, self.d) @ scaled) @ self.eigenvectors.T


class EmpiricalScore(eqx.Module):
    """The exact score of the training samples themselves, which minimises the training loss."""

    samples: Float[Array, "n d"]

    def __init__(self, samples: ArrayLike) -> None:
        x = rows(samples)
        self.samples = _resolvable(x, jnp.ptp(x, axis=0).max())

    @property
    def d(self) -> int:
        return self.samples.shape[1]

    def __call__(self, t: ArrayLike, x: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
        a2, h = signal_and_noise(one_number("t", t))
        x, signals = points(x, self.d), jnp.sqrt(a2) * self.samples
        # Centred, so that data far from the origin lose no digits in the distances.
        centre = signals.mean(0, keepdims=True)
        flat, signals = x.reshape(-1, self.d) - centre, signals - centre
        closeness = flat @ signals.T - (signals**2).sum(1)[None] / 2
        weights = jax.nn.softmax((closeness - closeness.max(1, keepdims=True)) / h)
        return (weights @ signals - flat).reshape(x.shape) / h


class NetworkScore(eqx.Module):
    """One fitted network per time. At another time it uses the nearest, by ratio.

    It knows no time below half its least, or above twice its greatest.
    """

    networks: ScoreNetwork  # Stacked along a first axis, latest first.

    def __init__(self, networks: Sequence[ScoreNetwork]) -> None:
        if not networks or not all(isinstance(network, ScoreNetwork) for network in networks):
            raise ValueError("networks must be a non-empty list of ScoreNetwork")
        if len({(jax.tree.structure(network), network.W.shape) for network in networks}) > 1:
            raise ValueError("the networks must have one activation, d and p")
        if not is_traced(networks) and not all(network.A.any() for network in networks):
            raise ValueError("a network is untrained; use the new one that fit or train returns")
        order = jnp.argsort(-jnp.stack([network.t for network in networks]))
        self.networks = jax.tree.map(lambda *parts: jnp.asarray(parts)[order], *networks)

    @property
    def d(self) -> int:
        return self.networks.d

    @property
    def times(self) -> Float[Array, " networks"]:
        return self.networks.t

    def __call__(self, t: ArrayLike, x: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
        t = one_number("t", t)
        nearest = jnp.argmin(jnp.abs(jnp.log(self.times / t)))
        return flag(self.check_times(t), jax.tree.map(lambda part: part[nearest], self.networks)(x))

    def check_times(self, t: ArrayLike) -> Bool[Array, ""]:
        """Whether all of `t` is known. If that is concrete and false, it is an error."""
        first, last = self.times[0], self.times[-1]
        is_known = jnp.all((last / 2 <= t) & (t <= 2 * first))
        if not is_traced(is_known) and not is_known:
            raise ValueError(f"t must be near the networks' times, {last:.3g} to {first:.3g}")
        return is_known
