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
from dsmjax.model.data.sources import AbstractSource
from dsmjax.numerics.flags import flag
from dsmjax.numerics.linalg.triangles import mirror
from dsmjax.numerics.streams import Key, Stream, as_stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.simulation.moments.expansion import expand
from dsmjax.simulation.moments.population import gaussian_moments
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.sizes import count_of, held_out_count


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
    most_training: Any
    most_held_out: Any

    def samples(self, count: int) -> Array:
        """The first `count` samples, one per row."""
        return self._take(self._indices(count), self.most_training)

    def held_out(self, count: int) -> Array:
        """Other samples. Those of a `Dataset` come from the far end of its shuffled rows."""
        return self._take(-1 - self._indices(count), self.most_held_out)

    def _indices(self, count: int) -> np.ndarray:
        count = whole_number("count", count)
        if count > self.sample_count:
            raise ValueError(f"count must be at most the {self.sample_count} rows, got {count}")
        require_memory(24.0 * count * self.d, f"{count:,} samples")
        return np.arange(count)

    def _take(self, indices: np.ndarray, most: Any) -> Array:
        if is_traced(most):
            return flag(len(indices) <= most, _samples(self.source, indices))
        if len(indices) > most:
            raise ValueError(
                f"count must be at most {int(most)}, so that no copy of a training row is held "
                f"out, got {len(indices)}; draw's test_samples moves the split"
            )
        return _samples(self.source, indices)

    @property
    def covariance(self) -> Array:
        """Of the whole distribution, fold included."""
        return _covariance(self.source)

    def __repr__(self) -> str:
        return f"Realisation(d={self.d}" + ("" if self.D is None else f", D={self.D}") + ")"


def draw(
    data: AbstractData,
    *,
    d: int | None = None,
    key: Key,
    seed: int = 0,
    test_samples: int | None = None,
) -> Realisation:
    """The data that `simulate` uses for this `key`, `seed` and `test_samples`.

    A `Dataset` is split for good if some of its rows repeat, or if `test_samples` is given.
    Otherwise `samples` and `held_out` meet only if their counts add up to more than its rows.
    """
    data = check_data(data)
    d, D = data.dimension(d), None
    require_memory(24.0 * d**2, f"data with d = {d:,}")
    if "psi_D" in (ratios := check(**data.ratios)):
        if ratios["psi_D"].ndim:
            raise ValueError(f"psi_D must be one number here, got shape {ratios['psi_D'].shape}")
        D = int(count_of("D", ratios["psi_D"], d))
    source = _source(data.population(), streams_of(key, seed, d).data, d, D)
    return Realisation(source, d, D, data.sample_count, *_split(data, test_samples))


def _split(data: AbstractData, test_samples: int | None) -> tuple[Any, Any]:
    """The most samples on each side. If no row repeats, by default either may take them all."""
    count, held_out = data.sample_count, held_out_count(data, test_samples) or 0
    is_open = (test_samples is None) & (data.most_training(1) == count - 1)
    where = jnp.where if is_traced(is_open) else np.where
    return where(is_open, count, data.most_training(held_out)), where(is_open, count, held_out)


@eqx.filter_jit
def _source(data: Population, stream: Stream, d: int, D: Any) -> AbstractSource:
    return data.source(stream, d, D)


@jax.jit
def _samples(source: AbstractSource, indices: Array) -> Array:
    return source.at(indices)


@jax.jit
def _covariance(source: AbstractSource) -> Array:
    matrix, fold = source.latent_map or (None, None)
    if matrix is None or fold is None:
        return source.covariance
    # The coordinates of x are features of the Gaussian ξ, with the fold as their activation.
    moments, _ = gaussian_moments(matrix, jnp.eye(len(matrix)), jnp.ones(()), fold, TOLERANCE)
    mean = expand(fold, jnp.zeros(1), jnp.linalg.norm(matrix, axis=1), 1).mean
    return mirror(moments.U) - jnp.outer(mean, mean)
