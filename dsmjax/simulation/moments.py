"""U = mean f fᵀ and V = mean f zᵀ over a set of samples, where f = ϱ(W(a·x + √h·z)).

Here W is already divided by √d. `samples(indices)` gives the rows x, of which the first
`count` are used. `room`, which is static, is at least `count`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..model.nonlinearity import Nonlinearity
from ..numerics.blocks import join, recomputed, split, sum_chunks, symmetric, tile_size
from ..numerics.streams import Stream
from .smoothing import Smoother

Samples = Callable[[Array], Array]


class Moments(NamedTuple):
    U: Array
    V: Array
    noise_power: Any = 1.0  # The mean of ‖z‖²/d, which finite draws do not make exactly 1.

    def leading(self, p: int) -> "Moments":
        """Those of the first `p` features."""
        return self._replace(U=self.U[:p, :p], V=self.V[:p])

    def loss(self, B: Array) -> Array:
        """The denoising loss of the estimate Bᵀf of z."""
        quadratic = jnp.vdot(B, self.U @ B.astype(self.U.dtype))
        return self.noise_power + (quadratic - 2 * jnp.vdot(B, self.V)) / B.shape[1]


class Terms(NamedTuple):
    """The static choices for summing the series."""

    capacity: int
    dtype: Any  # Of U, and of the product for its term of degree 0.
    noise_dtype: Any  # Of the products for the higher degrees.


def chunk_size(p: int, capacity: int) -> int:
    """How many samples to expand at once."""
    return max(256, min(4096, 2**25 // (p * (capacity + 1))))


def gram(left: Array, right: Array) -> Array:
    """Inner products of rows. A GPU would otherwise round float32 to 10 bits."""
    return jnp.einsum("...il,...jl->...ij", left, right, precision="highest")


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
    p = len(W)
    norms = jnp.linalg.norm(W, axis=1)
    directions = W / norms[:, None]
    blocks = split((directions, norms), tile_size(p))
    kept = (jnp.arange(terms.capacity) < order)[:, None, None]

    def tile(left: Any, right: Any) -> Array:
        cosines, leading, higher = map(gram, left, right)
        noise, _ = jax.lax.scan(
            lambda total, term: ((total + term) * cosines, None),
            jnp.zeros_like(cosines),
            higher,
            reverse=True,
            unroll=terms.capacity <= 4,
        )
        return leading + noise

    def sums(indices: Array) -> Any:
        x, used = a * samples(indices), (indices < count)[None]

        @recomputed
        def expand_block(block: tuple[Array, Array]) -> Any:
            direction, norm = block
            series, errors = smoother.at(norm[:, None] * gram(direction, x), norm, terms.capacity)
            factors = (
                direction.astype(terms.dtype),
                jnp.where(used, series.mean, 0).astype(terms.dtype),
                jnp.where(kept & used[None], series.higher, 0).astype(terms.noise_dtype),
            )
            parts = series.mean**2, series.variance, series.higher[0], errors**2
            return factors, [jnp.where(used, part, 0).sum(1) for part in parts]

        factors, row_sums = jax.lax.map(expand_block, blocks)
        square, variance, slope, error = join(row_sums, p)
        U = symmetric(tile, factors, (square + variance).astype(terms.dtype))
        return U, slope, variance, error

    U, slope, variance, error = sum_chunks(sums, room, chunk_size(p, terms.capacity))
    moments = _per_sample(Moments(U, directions * slope[:, None], count), count)
    return moments, jax.lax.stop_gradient(jnp.sqrt(error / variance.mean()))


def drawn_moments(
    W: Array,
    samples: Samples,
    count: Any,
    draws: Any,
    room: int,
    a: Array,
    root_h: Array,
    activation: Nonlinearity,
    noise: Stream,
    dtype: Any,
) -> Moments:
    """With `draws` fixed values of z for each sample. `room` is at least `count`·`draws`."""
    p, d = W.shape

    def sums(pairs: Array) -> Moments:
        draw, sample = jnp.divmod(pairs, count)
        z = noise.child(sample).paired(draw).normal(d)
        features, used = activation(gram(W, a * samples(sample) + root_h * z)), draw < draws
        features = jnp.where(used[None], features, 0)
        rounded = features.astype(dtype)
        U = symmetric(gram, split(rounded, tile_size(p)), (rounded**2).sum(1))
        return Moments(U, features @ z, (z**2).mean(1).sum(where=used))

    return _per_sample(sum_chunks(sums, room, chunk_size(p, 1)), count * draws)


def _per_sample(sums: Moments, count: Any) -> Moments:
    return Moments(*(x.astype(sums.U.dtype) * (1 / count).astype(sums.U.dtype) for x in sums))
