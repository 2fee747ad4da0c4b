"""Gauss–Legendre quadrature on panels, for averages over a standard normal."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Scalar

# The normal density is below 1e-36 past this, which allows for functions that grow.
REACH = 13.0

Function = Callable[[Array], Array]


@functools.cache
def _legendre(order: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panel_rule(edges: Any, order: int) -> tuple[Any, Any]:
    """Nodes and weights of ∫ f dx, with `order` nodes between each pair of sorted `edges`.

    `edges` is a NumPy or JAX array, and the result is of the same kind. Leading axes are kept.
    """
    nodes, weights = _legendre(order)
    left, width = edges[..., :-1, None], (edges[..., 1:] - edges[..., :-1])[..., None]
    batch, flat = (None,) * edges.ndim, (*edges.shape[:-1], -1)
    return (left + width * nodes[batch]).reshape(flat), (width * weights[batch]).reshape(flat)


def normal_rule(edges: Any, order: int) -> tuple[Any, Any]:
    """As `panel_rule`, for the mean of f under N(0, 1)."""
    nodes, weights = panel_rule(edges, order)
    density = nodes.__array_namespace__().exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)
    return nodes, weights * density


def merge_edges(*parts: Any) -> Float[Array, "*batch edge"]:
    """One sorted list of panel edges within ±REACH, along the last axis."""
    edges = jnp.concatenate(parts, axis=-1)
    return jnp.sort(jnp.where(jnp.abs(edges) <= REACH, edges, jnp.sign(edges) * REACH), axis=-1)


def adapt_edges(
    function: Function, kinks: Float[Array, " kink"], count: int
) -> tuple[Float[Array, " count"], Scalar]:
    """Choose `count` edges that, merged with `kinks`, resolve the mean and variance of `function`.

    Returns them with an estimate of the relative error that remains. Not differentiable.
    """
    # Off-centre, so that no edge ties with a kink at a round number and hides its motion.
    start = np.array([-REACH, -9.1, -6.1, -3.9, -1.9, 0.07, 2.1, 4.1, 6.3, 9.3, REACH])

    def errors(
        edges: Float[Array, " count"],
    ) -> tuple[Float[Array, " panel"], Float[Array, " panel"]]:
        merged = merge_edges(edges, kinks)
        middles = (merged[:-1] + merged[1:]) / 2
        x, w = normal_rule(merged, 10)
        x_fine, w_fine = normal_rule(merge_edges(merged, middles), 10)
        mean = w_fine @ function(x_fine)
        coarse, fine = function(x) - mean, function(x_fine) - mean
        std = jnp.sqrt(w_fine @ fine**2)

        def change(power: int) -> Array:
            by_halves = (w_fine * (fine / std) ** power).reshape(-1, 20).sum(1)
            return jnp.abs(by_halves - (w * (coarse / std) ** power).reshape(-1, 10).sum(1))

        cut_off = (w_fine * (fine / std) ** 2)[np.array([0, -1])].sum()
        return change(1) + change(2) + cut_off, middles

    def split_worst(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        error, middles = errors(state[0])
        return state[0].at[index].set(middles[jnp.argmax(error)], mode="drop"), error.sum()

    edges = jnp.concatenate([start, np.full(count - len(start), REACH)])
    # The last pass only measures.
    edges, error = jax.lax.fori_loop(len(start), count + 1, split_worst, (edges, jnp.inf))
    return jnp.sort(edges), error
