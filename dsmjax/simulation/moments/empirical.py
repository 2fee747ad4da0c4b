"""U = mean f fᵀ and V = mean f zᵀ over a set of samples, where f = ϱ(W(a·x + √h·z)).

Here W is already divided by √d. `samples(indices)` gives the rows x, of which the first
`count` are used. `room`, which is static, is at least `count`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dsmjax.execution.blocks import sum_chunks
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.schedule import add_noise
from dsmjax.numerics.linalg.triangles import (
    add_gram,
    gram,
    inner,
    multiply,
    quadratic_terms,
    with_diagonal,
)
from dsmjax.numerics.streams import Stream

from .smoothing import Smoother

Samples = Callable[[Array], Array]


class Moments(NamedTuple):
    U: Array  # Its lower triangle.
    V: Array
    noise_power: Any = 1.0  # The mean of ‖z‖²/d, which finite draws do not make exactly 1.

    def leading(self, p: int) -> "Moments":
        """Those of the first `p` features."""
        return self._replace(U=self.U[:p, :p], V=self.V[:p])

    def loss(self, B: Array, size: Array) -> Array:
        """The denoising loss of the estimate Bᵀf of z, where B is 0 from row `size` on."""
        terms = B * (quadratic_terms(self.U, B, size) - 2 * self.V)
        return self.noise_power + terms.sum() / B.shape[1]


class Terms(NamedTuple):
    """The static choices for summing the series."""

    capacity: int
    dtype: Any  # Of U, and of the product for its term of degree 0.
    noise_dtype: Any  # Of the products for the higher degrees.


def chunk_size(p: int, capacity: int) -> int:
    """How many samples to expand at once. Each chunk costs several passes over U."""
    return max(256, min(4096, max(2**25, p**2) // (p * (capacity + 1))))


def averaged_moments(
    W: Array,
    samples: Samples,
    count: Any,
    room: int,
    a: Array,
    smoother: Smoother,
    order: Any,
    terms: Terms,
) -> tuple[Moments, Array]:
    """With the mean over z in closed form: U_ij = Σ_k γ_ij^k·mean(F_k[i]·F_k[j]).

    The diagonal is exact, which keeps U positive semi-definite at any order. Also returns, for
    each feature, the error of interpolating it relative to the noise in it.
    """
    norms = jnp.linalg.norm(W, axis=1)
    directions = W / norms[:, None]
    # With a zero diagonal, the higher degrees add nothing to that of U.
    cosines = with_diagonal(gram(directions.astype(terms.noise_dtype)), jnp.zeros(len(W)))

    def sums(indices: Array) -> Any:
        series, errors = smoother.at(inner(W, a * samples(indices)), norms, terms.capacity)
        used = (indices < count)[None]

        def weighted(rows: Array, dtype: Any) -> Array:
            return jnp.where(used, rows * count**-0.5, 0).astype(dtype)

        def add_degree(total: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
            degree, rows = term[0], weighted(term[1], total.dtype)

            def add(total: Array) -> Array:
                return multiply(add_gram(total, rows), cosines)

            return jax.lax.cond(degree <= order, add, lambda total: total, total), None

        by_degree, is_short = (jnp.arange(terms.capacity) + 1, series.higher), terms.capacity <= 4
        noise, _ = jax.lax.scan(
            add_degree, jnp.zeros_like(cosines), by_degree, reverse=True, unroll=is_short
        )
        U = add_gram(noise.astype(terms.dtype), weighted(series.mean, terms.dtype))
        parts = series.higher[0], series.variance, errors**2
        return U, *(part.sum(1, where=used) / count for part in parts)

    U, slope, variance, error = sum_chunks(sums, room, chunk_size(len(W), terms.capacity))
    moments = Moments(
        with_diagonal(U, jnp.diagonal(U) + variance), (directions * slope[:, None]).astype(U.dtype)
    )
    return moments, jax.lax.stop_gradient(jnp.sqrt(error / variance.mean()))


def drawn_moments(
    W: Array,
    samples: Samples,
    count: Any,
    draws: Any,
    room: int,
    t: Array,
    activation: Standardised,
    noise: Stream,
    dtype: Any,
) -> Moments:
    """With `draws` fixed values of z for each sample. `room` is at least `count`·`draws`."""
    p, d = W.shape

    def sums(pairs: Array) -> Moments:
        draw, sample = jnp.divmod(pairs, count)
        z = noise.child(sample).paired(draw).normal(d)
        features, used = activation(inner(W, add_noise(samples(sample), t, z))), draw < draws
        features = jnp.where(used[None], features, 0)
        return Moments(gram(features.astype(dtype)), features @ z, (z**2).mean(1).sum(where=used))

    return _per_sample(sum_chunks(sums, room, chunk_size(p, 1)), count * draws)


def _per_sample(sums: Moments, count: Any) -> Moments:
    return Moments(*(x.astype(sums.U.dtype) * (1 / count).astype(sums.U.dtype) for x in sums))
