"""How good generated samples are."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from dsmjax.execution.blocks import map_batches
from dsmjax.model.activations.standardised import Standardised
from dsmjax.numerics.flags import flag
from dsmjax.numerics.tracing import is_traced
from dsmjax.simulation.draws import Realisation

from .arguments import rows

_COPY_RATIO = 1 / 3
_PROJECTION_STEPS = 40


def covariance_error(x: ArrayLike, covariance: ArrayLike) -> Float[Array, ""]:
    """‖cov(x) − C‖/‖C‖ in the Frobenius norm. Even true samples leave an error of order 1/√n."""
    x, C = rows(x), rows(covariance)
    if C.shape != 2 * x.shape[1:] or len(x) < 2:
        raise ValueError(f"x must be (n ≥ 2, d) and covariance (d, d); got {x.shape} and {C.shape}")
    unit = jnp.abs(C).max()  # Keeps the squares in range.
    if not is_traced(unit) and not unit:
        raise ValueError("covariance is 0, so there is no error relative to it")
    return jnp.linalg.norm((jnp.cov(x, rowvar=False) - C) / unit) / jnp.linalg.norm(C / unit)


def copied_share(x: ArrayLike, training: ArrayLike) -> Float[Array, ""]:
    """The share of rows of `x` that are 3 times nearer to one training sample than to any other."""
    training = rows(training)
    has_two = (training != training[:1]).any()
    if not is_traced(has_two) and not has_two:
        raise ValueError("a copy is judged against two or more distinct training samples, got 1")
    return flag(has_two, _copied_share(rows(x, training.shape[1]), training))


@jax.jit
def _copied_share(x: Array, training: Array) -> Array:
    unit = jnp.ptp(training, axis=0).max()  # Keeps the squares in range.

    def is_copy(point: Array) -> Array:
        distances = jnp.linalg.norm((training - point[None]) / unit, axis=1)
        is_other = (training != training[jnp.argmin(distances)][None]).any(1)  # Not a duplicate.
        return distances.min() < _COPY_RATIO * distances.min(where=is_other, initial=jnp.inf)

    return map_batches(is_copy, x, max(1, 2**20 // training.size)).mean(dtype=float)


def manifold_distance(x: ArrayLike, realisation: Realisation) -> Float[Array, " n"]:
    """The distance of each row of `x` from the support of the data, divided by √d.

    On a folded manifold the nearest point is sought by local descent, so this is an upper bound.
    """
    if not isinstance(realisation, Realisation) or realisation.source.latent_map is None:
        raise ValueError("a distance needs the result of draw for a HiddenManifold or Gaussian")
    matrix, fold = realisation.source.latent_map
    return _distance(rows(x, realisation.d), matrix[:, : realisation.D], fold)


@jax.jit
def _distance(x: Array, matrix: Array, fold: Standardised | None) -> Array:
    latents = x @ jnp.linalg.pinv(matrix).T
    if fold is None:
        return jnp.sqrt(((latents @ matrix.T - x) ** 2).mean(1))
    starts = jnp.where(fold.hermite[1] < 0, -latents, latents)
    return jax.lax.map(functools.partial(_descend, matrix, fold), (x, starts))


def _descend(matrix: Array, fold: Standardised, inputs: tuple[Array, Array]) -> Array:
    """The least root mean square of fold(matrix·ξ) − x that Levenberg–Marquardt finds."""
    x, start = inputs

    def misfit(latent: Array) -> Array:
        return jnp.sqrt(((fold(matrix @ latent) - x) ** 2).mean())

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        latent, damping = state
        values, slopes = jax.jvp(fold, (matrix @ latent,), (jnp.ones_like(x),))
        jacobian = slopes[:, None] * matrix
        curvature = jacobian.T @ jacobian + damping * jnp.eye(len(latent))
        proposal = latent - jnp.linalg.solve(curvature, (values - x) @ jacobian)
        better = misfit(proposal) < misfit(latent)
        return jnp.where(better, proposal, latent), damping * jnp.where(better, 1 / 3, 4)

    return misfit(jax.lax.fori_loop(0, _PROJECTION_STEPS, step, (start, jnp.ones(())))[0])
