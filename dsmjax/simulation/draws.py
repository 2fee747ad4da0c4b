"""The random parts of one seed: its data, its features and its noise."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.memory import require_memory
from dsmjax.model.checks import check, whole_number
from dsmjax.model.data.base import AbstractData, Population, check_data
from dsmjax.model.data.sources import AbstractSource, LatentSource
from dsmjax.numerics.linalg.triangles import mirror
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.simulation.moments.expansion import expand
from dsmjax.simulation.moments.population import gaussian_moments
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.sizes import count_of


class Streams(NamedTuple):
    data: Stream
    features: Stream
    noise: Stream


def seed_streams(seed: Stream, d: int) -> Streams:
    """Each dimension has streams of its own, so that a fit across d has independent errors."""
    return Streams(*(seed.child(d).child(part) for part in range(3)))


def streams_of(key: Key, seed: int, d: int) -> Streams:
    """Those that `simulate` uses for this key and seed."""
    return _jitted_streams(as_stream(key), whole_number("seed", seed, 0), d)


_jitted_streams = jax.jit(lambda stream, seed, d: seed_streams(stream.child(seed), d))


class Realisation(eqx.Module):
    """One draw of a kind of data in dimension `d`: for a manifold, one M. Made by `draw`."""

    source: AbstractSource
    d: int = eqx.field(static=True)
    D: int | None = eqx.field(static=True)
    sample_count: float = eqx.field(static=True)

    def samples(self, count: int) -> Array:
        """The first `count` samples, one per row."""
        return _samples(self.source, self._indices(count))

    def held_out(self, count: int) -> Array:
        """Other samples.

        Those of a `Dataset` come from the far end of its shuffled rows, so they overlap `samples`
        if the two counts add up to more than its rows.
        """
        return _samples(self.source, -1 - self._indices(count))

    def _indices(self, count: int) -> np.ndarray:
        count = whole_number("count", count)
        if count > self.sample_count:
            raise ValueError(f"count must be at most the {self.sample_count} rows, got {count}")
        require_memory(24.0 * count * self.d, f"{count:,} samples")
        return np.arange(count)

    @property
    def covariance(self) -> Array:
        """Of the whole distribution, fold included."""
        return _covariance(self.source)

    def __repr__(self) -> str:
        return f"Realisation(d={self.d}" + ("" if self.D is None else f", D={self.D}") + ")"


def draw(data: AbstractData, *, d: int | None = None, key: Key, seed: int = 0) -> Realisation:
    """The data that `simulate` uses for this `key` and `seed`."""
    data = check_data(data)
    d, D = data.dimension(d), None
    require_memory(24.0 * d**2, f"data with d = {d:,}")
    if ratios := check(**data.ratios):
        if ratios["psi_D"].ndim:
            raise ValueError(f"psi_D must be one number here, got shape {ratios['psi_D'].shape}")
        D = int(count_of("D", ratios["psi_D"], d))
    return Realisation(
        _source(data.population(), streams_of(key, seed, d).data, d, D), d, D, data.sample_count
    )


@eqx.filter_jit
def _source(data: Population, stream: Stream, d: int, D: Any) -> AbstractSource:
    return data.source(stream, d, D)


@jax.jit
def _samples(source: AbstractSource, indices: Array) -> Array:
    return source.at(indices)


@jax.jit
def _covariance(source: AbstractSource) -> Array:
    if not isinstance(source, LatentSource) or source.fold is None:
        return source.covariance
    # The coordinates of x are features of the Gaussian ξ, with the fold as their activation.
    matrix, fold = source.matrix, source.fold
    moments, _ = gaussian_moments(matrix, jnp.eye(len(matrix)), jnp.ones(()), fold, TOLERANCE)
    mean = expand(fold, jnp.zeros(1), jnp.linalg.norm(matrix, axis=1), 1).mean
    return mirror(moments.U) - jnp.outer(mean, mean)
