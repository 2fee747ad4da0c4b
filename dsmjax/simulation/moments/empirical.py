"""U = mean f fᵀ and V = mean f zᵀ over a set of samples, where f = ϱ(W(a·x + √h·z)).

Here W is already divided by √d. `samples(indices)` gives the rows x, of which the first
`count` are used. `padded`, which is static, is at least `count`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from dsmjax.execution.blocks import dividing_size, map_blocks, sum_chunks
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.schedule import add_noise
from dsmjax.numerics.linalg.triangles import (
    Lower,
    Size,
    add_gram,
    gram,
    inner,
    multiply,
    quadratic_terms,
    with_diagonal,
)
from dsmjax.numerics.streams import Stream

from .smoothing import Smoother

Samples = Callable[[Int[Array, " n"]], Float[Array, "n d"]]


class Moments(NamedTuple):
    U: Lower
    V: Float[Array, "p d"]
    noise_power: Float[Array, ""] | float = (
        1.0  # The mean of ‖z‖²/d, which finite draws do not make exactly 1.
    )
    # How much of a typical diagonal entry of U comes from terms in `Terms.noise_dtype`.
    rounded: Float[Array, ""] | float = 0.0

    def leading(self, p: int) -> "Moments":
        """Those of the first `p` features."""
        return self._replace(U=self.U[:p, :p], V=self.V[:p])

    def loss(self, B: Float[Array, "p d"], size: Size) -> Array:
        """The denoising loss of the estimate Bᵀf of z, where B is 0 from row `size` on."""
        terms = B * (quadratic_terms(self.U, B, size) - 2 * self.V)
        return self.noise_power + terms.sum() / B.shape[1]


class Terms(NamedTuple):
    """The static choices for summing the series."""

    capacity: int
    dtype: np.dtype  # Of U, and of the product for its term of degree 0.
    noise_dtype: np.dtype  # Of the higher degrees, and of a test matrix in closed form.


def chunk_size(p: int, capacity: int) -> int:
    """How many samples to expand at once. Each chunk costs several passes over U."""
    return max(256, min(4096, max(2**25, p**2) // (p * (capacity + 1))))


def block_size(p: int, samples: int, capacity: int) -> int:
    """How many features to expand at once, so that the intermediate arrays stay in the cache."""
    most = min(p, max(16, 2**19 // (samples * (capacity + 2))))
    return dividing_size(p, most)


def averaged_moments(
    W: Float[Array, "p d"],
    samples: Samples,
    count: Size,
    padded: int,
    a: Float[Array, ""],
    smoother: Smoother,
    order: Size,
    terms: Terms,
) -> tuple[Moments, Float[Array, " p"]]:
    """With the mean over z in closed form: U_ij = Σ_k γ_ij^k·mean(F_k[i]·F_k[j]).

    The diagonal is exact, which keeps U positive semi-definite at any order. Also returns, for
    each feature, the error of interpolating it relative to the noise in it.
    """
    norms = jnp.linalg.norm(W, axis=1)
    directions = W / norms[:, None]
    # With a zero diagonal, the higher degrees add nothing to that of U.
    cosines = with_diagonal(gram(directions.astype(terms.noise_dtype)), jnp.zeros(len(W)))

    def sums(indices: Int[Array, " n"]) -> tuple[Lower, Float[Array, "p 3"]]:
        x, used = a * samples(indices), (indices < count)[None]

        def weighted(rows: Array, dtype: np.dtype) -> Array:
            return jnp.where(used, rows * jnp.asarray(count**-0.5, rows.dtype), 0).astype(dtype)

        def expand(features: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            series, errors = smoother.at(*features, terms.capacity, terms.noise_dtype)
            parts = series.higher[0], series.variance, errors**2
            means = jnp.stack([part.sum(1, float, where=used) / count for part in parts], axis=1)
            higher = jax.vmap(lambda rows: weighted(rows, terms.noise_dtype), 0, 1)(series.higher)
            return weighted(series.mean, terms.dtype), higher, means

        block = block_size(len(W), len(x), terms.capacity)
        mean, higher, means = map_blocks(expand, (inner(W, x), norms), block)

        def add_degree(total: Lower, degree: Array) -> tuple[Lower, None]:
            def add(total: Lower) -> Lower:
                return multiply(add_gram(total, higher[:, degree - 1]), cosines)

            return jax.lax.cond(degree <= order, add, lambda total: total, total), None

        degrees = jnp.arange(terms.capacity, 0, -1)
        noise, _ = jax.lax.scan(add_degree, jnp.zeros_like(cosines), degrees)
        return add_gram(noise.astype(terms.dtype), mean), means

    U, means = sum_chunks(sums, padded, chunk_size(len(W), terms.capacity))
    slope, variance, error = means.T
    U, V = with_diagonal(U, jnp.diagonal(U) + variance), directions * slope[:, None]
    moments = Moments(U, V.astype(U.dtype), rounded=variance.mean())
    return moments, jax.lax.stop_gradient(jnp.sqrt(error / variance.mean()))


def drawn_moments(
    W: Float[Array, "p d"],
    samples: Samples,
    count: Size,
    draws: Size,
    padded: int,
    t: Float[ArrayLike, ""],
    activation: Standardised,
    noise: Stream,
    dtype: np.dtype,
) -> Moments:
    """With `draws` fixed values of z for each sample. `padded` is at least `count`·`draws`."""
    p, d = W.shape

    def sums(pairs: Int[Array, " n"]) -> tuple[Array, Array, Array]:
        draw, sample = jnp.divmod(pairs, count)
        z = noise.child(sample).paired(draw).normal(d)
        features, used = activation(inner(W, add_noise(samples(sample), t, z))), draw < draws
        features = jnp.where(used[None], features, 0)
        return gram(features.astype(dtype)), features @ z, (z**2).mean(1).sum(where=used)

    totals = sum_chunks(sums, padded, chunk_size(p, 1))
    share = jnp.asarray(1 / (count * draws), dtype)
    return Moments(*(total.astype(dtype) * share for total in totals))
