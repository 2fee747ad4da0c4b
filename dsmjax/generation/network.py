"""The random-features score network of one diffusion time."""

import math
from os import PathLike
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from dsmjax.execution.memory import require_memory
from dsmjax.model.activations.nonlinearity import Nonlinearity, NonlinearityLike, nonlinearity
from dsmjax.model.checks import one_number, whole_number
from dsmjax.numerics.streams import Key, Stream
from dsmjax.results import summarise
from dsmjax.simulation.draws import streams_of
from dsmjax.simulation.moments.series import TOLERANCE

from . import archive, fitting
from .arguments import points, rows

if TYPE_CHECKING:
    import optax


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

    W: Array
    A: Array
    t: Array
    activation: Nonlinearity
    noise: Stream
    visits: Array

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

    def __call__(self, x: ArrayLike) -> Array:
        """The score at points of shape (..., d)."""
        return self.activation(points(x, self.d) @ self.W.T / np.sqrt(self.d)) @ (
            self.A.T / np.sqrt(self.p)
        )

    def with_weights(self, A: Array) -> "ScoreNetwork":
        if jnp.shape(A) != self.A.shape:
            raise ValueError(f"A must have shape (d, p) = {self.A.shape}, got {jnp.shape(A)}")
        return eqx.tree_at(lambda network: network.A, self, A)

    def loss(self, x: ArrayLike, z: ArrayLike, lam: ArrayLike = 0.0) -> Array:
        """The denoising loss per dimension on samples `x` with noise `z`, plus the penalty."""
        return fitting.denoising_loss(
            self, points(x, self.d), points(z, self.d), one_number("lam", lam)
        )

    def fit(
        self, x: ArrayLike, *, lam: ArrayLike, m: float = math.inf, tolerance: float = TOLERANCE
    ) -> "ScoreNetwork":
        """The network that minimises the loss on the rows of `x`, found in closed form.

        Args:
            lam: the ridge penalty λ.
            m: noise draws per sample. By default the noise is averaged exactly.
            tolerance: for cutting the series that averages over the noise.

        A fit that fails raises `ValueError`. Under a transformation its weights are NaN.
        """
        x, lam = rows(x, self.d), one_number("lam", lam)
        return self.with_weights(fitting.ridge_weights(self, x, lam, m, tolerance))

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
        x, lam = rows(x, self.d), one_number("lam", lam)
        return fitting.descend(self, x, lam, m, optimiser, steps, batch_size)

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
        shown: list[Any] = [self.activation, f"d={self.d}", f"p={self.p}", f"t={summarise(self.t)}"]
        return f"ScoreNetwork({', '.join(map(str, shown))})"


_normal_matrix = jax.jit(Stream.normal_matrix, static_argnums=(1, 2))
