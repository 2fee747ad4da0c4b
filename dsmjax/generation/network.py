"""The random-features score network of one diffusion time."""

import dataclasses
import math
from os import PathLike
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from dsmjax.execution.memory import require_memory
from dsmjax.model.activations.nonlinearity import (
    Nonlinearity,
    NonlinearityLike,
    nonlinearity,
    standardise,
)
from dsmjax.model.checks import one_number, whole_number
from dsmjax.model.schedule import add_noise, signal_and_noise
from dsmjax.numerics.flags import flag
from dsmjax.numerics.streams import Key, Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import summarise
from dsmjax.simulation.draws import streams_of
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.sizes import draw_counts

from . import archive
from .arguments import points, rows
from .fitting import ridge_weights
from .reverse import Rows
from .training import Batches, Weights, descend

if TYPE_CHECKING:
    import optax

_FEW_SAMPLES = 8


class ScoreNetwork(eqx.Module):
    """s(x) = (A/√p)·ϱ(Wx/√d). Start from `ScoreNetwork.random`, then `fit` or `train`.

    Attributes:
        W: the fixed weights, p × d.
        A: the learned weights, d × p.
        t: the diffusion time whose score it learns.
        activation: ϱ, standardised.
        noise: the source of the noise that it learns from.
        visits: how many noisy samples `train` has used, so that the next call goes on from there.
    """

    W: Float[Array, "p d"]
    A: Weights
    t: Float[Array, ""]
    activation: Nonlinearity
    noise: Stream
    visits: Int[Array, ""]

    @classmethod
    def random(
        cls, activation: NonlinearityLike, *, d: int, p: int, t: ArrayLike, key: Key, seed: int = 0
    ) -> "ScoreNetwork":
        """A = 0, with the W and the noise that `simulate` draws for this `key` and `seed`."""
        d, p = whole_number("d", d), whole_number("p", p)
        t, activation = one_number("t", t), nonlinearity(activation)
        require_memory(24.0 * d * p, f"a network with p = {p:,} and d = {d:,}")
        streams = streams_of(key, seed, d)
        W = _normal_matrix(streams.features, p, d)
        return cls(
            W, jnp.zeros((d, p)), jnp.asarray(t), activation, streams.noise, jnp.zeros((), int)
        )

    @property
    def d(self) -> int:
        return self.W.shape[-1]

    @property
    def p(self) -> int:
        return self.W.shape[-2]

    def __call__(self, x: Float[ArrayLike, "... d"]) -> Float[Array, "... d"]:
        """The score at points of shape (..., d)."""
        return self.activation(points(x, self.d) @ self.W.T / np.sqrt(self.d)) @ (
            self.A.T / np.sqrt(self.p)
        )

    def with_weights(self, A: Weights) -> "ScoreNetwork":
        if jnp.shape(A) != self.A.shape:
            raise ValueError(f"A must have shape (d, p) = {self.A.shape}, got {jnp.shape(A)}")
        return eqx.tree_at(lambda network: network.A, self, A)

    def loss(self, x: ArrayLike, z: ArrayLike, lam: ArrayLike = 0.0) -> Array:
        """The denoising loss per dimension on samples `x` with noise `z`, plus the penalty."""
        x, z, h = points(x, self.d), points(z, self.d), signal_and_noise(self.t)[1]
        residual = jnp.sqrt(h) * self(add_noise(x, self.t, z)) + z
        return (residual**2).mean() + h * one_number("lam", lam) * (self.A**2).mean()

    def fit(
        self, x: ArrayLike, *, lam: ArrayLike, m: float = math.inf, tolerance: float = TOLERANCE
    ) -> "ScoreNetwork":
        """The network that minimises the loss on the rows of `x`, found in closed form.

        Args:
            lam: the ridge penalty λ.
            m: noise draws per sample. By default the noise is averaged exactly.
            tolerance: for cutting the series that averages over the noise.

        A fit that fails, or `x` far from mean 0 and variance 1, raises `ValueError`. Under a
        transformation the weights are NaN.
        """
        x, lam = _on_unit_scale(rows(x, self.d)), one_number("lam", lam)
        activation = standardise(self.activation)
        A = ridge_weights(
            self.W, activation, self.t, self.noise, x, lam=lam, m=m, tolerance=tolerance
        )
        return self.with_weights(A)

    def train(
        self,
        x: ArrayLike,
        optimiser: "optax.GradientTransformation",
        *,
        steps: int,
        lam: ArrayLike,
        m: float = math.inf,
        batch_size: int | None = None,
    ) -> tuple["ScoreNetwork", Array]:
        """Descend the same loss as `fit`. Returns the new network and the loss at each step.

        Training that network again goes on with new noise, but starts the optimiser afresh.

        Args:
            optimiser: any optax optimiser, including those with a line search.
            m: noise draws per sample, used in turn. By default every visit has a fresh one.
            batch_size: noisy samples per step. By default one for each row of `x`.
        """
        x, lam = _on_unit_scale(rows(x, self.d)), one_number("lam", lam)
        steps, lam = whole_number("steps", steps), jnp.asarray(lam)
        size = len(x) if batch_size is None else whole_number("batch_size", batch_size)
        require_memory(32.0 * size * (self.p + self.d) + 16.0 * steps, "this training run")
        draws = int(draw_counts(one_number("m", m), np.asarray(len(x))))
        A, losses = descend(
            lambda A, x, z: self.with_weights(A).loss(x, z, lam),
            self.A,
            optimiser,
            Batches(x, self.noise, size, draws),
            self.visits + size * jnp.arange(steps),
        )
        return dataclasses.replace(self, A=A, visits=self.visits + steps * size), losses

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy archive. If that fails, a file already at `path` is left as it was."""
        arrays = {
            "W": self.W,
            "A": self.A,
            "t": self.t,
            "noise": self.noise.state,
            "visits": self.visits,
        }
        archive.save(path, arrays, self.activation)

    @classmethod
    def load(
        cls, path: str | PathLike[str], activation: NonlinearityLike | None = None
    ) -> "ScoreNetwork":
        """Read a saved network. A file holds no code, so pass an `activation` of your own again."""
        arrays, activation = archive.load(path, activation)
        W, A, t, noise, visits = (
            jnp.asarray(arrays[x]) for x in ("W", "A", "t", "noise", "visits")
        )
        return cls(W, A, t, activation, Stream(noise), visits)

    def __repr__(self) -> str:
        return f"ScoreNetwork({self.activation}, d={self.d}, p={self.p}, t={summarise(self.t)})"


def _on_unit_scale(x: Rows) -> Rows:
    """`x`, if it suits features that have no bias and are standardised for inputs of variance 1."""
    variance, offset = x.var(0).mean(), (x.mean(0) ** 2).mean()
    if len(x) < _FEW_SAMPLES:  # Their spread tells little, and may be 0.
        size, least, spread = variance + offset, 1e-3, jnp.maximum(variance, 1)
    else:
        size, least, spread = variance, 0.04, variance
    # Even centred data give samples whose mean has a square of about variance/n.
    is_suited = (least <= size) & (size <= 100) & (offset <= spread * (1 / 4 + 12 / len(x)))
    if not is_traced(is_suited) and not is_suited:
        raise ValueError(
            f"x has variance {variance:.3g} and a mean of size {offset**0.5:.3g}; centre it and "
            "scale it to about 1: learn from data.rows for data = Dataset(x), and map samples y "
            "back by data.mean + data.scale * y"
        )
    return flag(is_suited, x)


_normal_matrix = jax.jit(Stream.normal_matrix, static_argnums=(1, 2))
