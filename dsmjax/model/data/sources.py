"""One realisation of a kind of data at finite d, from which samples are read by index."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from dsmjax.model.activations.nonlinearity import Nonlinearity
from dsmjax.numerics.streams import Stream


class AbstractSource(eqx.Module):
    """Samples 0, 1, … are for training. Samples −1, −2, … are held out."""

    @abc.abstractmethod
    def at(self, indices: Array) -> Array:
        """The samples with these indices, one per row."""

    @property
    @abc.abstractmethod
    def covariance(self) -> Array:
        """The covariance before any fold."""

    @property
    def eigenvalues(self) -> Array:
        return jnp.maximum(jnp.linalg.eigvalsh(self.covariance), 0)


class LatentSource(AbstractSource):
    """x = fold(matrix·ξ), with ξ standard normal. No fold means Gaussian data."""

    matrix: Array  # d × d, with zeros for the columns that are not used.
    fold: Nonlinearity | None
    latents: Stream

    def at(self, indices: Array) -> Array:
        x = self.latents.child(indices).normal(len(self.matrix)) @ self.matrix.T
        return x if self.fold is None else self.fold(x)

    @property
    def covariance(self) -> Array:
        return self.matrix @ self.matrix.T


class RowSource(AbstractSource):
    """Given rows, in a shuffled order."""

    rows: Array
    order: Array
    known_eigenvalues: Array

    def at(self, indices: Array) -> Array:
        return self.rows[self.order[indices % len(self.order)]]

    @property
    def covariance(self) -> Array:
        return self.rows.T @ self.rows / len(self.rows)

    @property
    def eigenvalues(self) -> Array:
        return self.known_eigenvalues
