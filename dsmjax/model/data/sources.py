"""One realisation of a kind of data at finite d, from which samples are read by index."""

import abc

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from dsmjax.model.activations.standardised import Standardised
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

    @property
    def has_linear_score(self) -> bool:
        """Whether a score error is measured from the Gaussian with this `covariance`."""
        return False

    @property
    def equivalent_covariance(self) -> Array:
        """That of the Gaussian data which the theory puts in place of these."""
        return self.covariance

    @property
    def latent_map(self) -> tuple[Array, Standardised | None] | None:
        """The matrix and the fold, if x = fold(matrix·ξ) for a standard normal ξ."""
        return None


class LatentSource(AbstractSource):
    """x = fold(matrix·ξ), with ξ standard normal. No fold means Gaussian data."""

    matrix: Array  # d × d, with zeros for the columns that are not used.
    fold: Standardised | None
    latents: Stream

    def at(self, indices: Array) -> Array:
        x = self.latents.child(indices).normal(len(self.matrix)) @ self.matrix.T
        return x if self.fold is None else self.fold(x)

    @property
    def covariance(self) -> Array:
        return self.matrix @ self.matrix.T

    @property
    def has_linear_score(self) -> bool:
        return self.fold is None

    @property
    def latent_map(self) -> tuple[Array, Standardised | None]:
        return self.matrix, self.fold

    @property
    def equivalent_covariance(self) -> Array:
        if self.fold is None:
            return self.covariance
        kernel = self.fold.kernel
        return kernel.linear * self.covariance + kernel.nonlinear * jnp.eye(len(self.matrix))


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

    @property
    def has_linear_score(self) -> bool:
        return True
