"""optimistix's Newton on the convex two-unknown form: vmapped, in blocks, on all cores."""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
from jax import Array

from .paper import MU2, Setting, errors, first_guess, levels

jax.config.update("jax_enable_x64", True)

BLOCK = 512  # Points that iterate together, until the slowest has converged.
BLOCKS_PER_CALL = 64
TOLERANCE = 2e-7  # On the last step, as in the Numba loop.
_POOL = ThreadPoolExecutor(os.cpu_count())  # A compiled loop uses one core.

Pair = tuple[Array, Array]


class Cramer(lx.AbstractLinearSolver):
    """A 2×2 solve, written out. The default makes a LAPACK call for each point."""

    def init(self, operator: lx.AbstractLinearOperator, options: Any) -> tuple[Pair, Pair]:
        one, zero = jnp.ones((), float), jnp.zeros((), float)
        return operator.mv((one, zero)), operator.mv((zero, one))

    def compute(self, state: tuple[Pair, Pair], vector: Pair, options: Any) -> tuple[Any, ...]:
        ((a, c), (b, d)), (u, v) = state, vector
        inverse = 1 / (a * d - b * c)
        return ((d * u - b * v) * inverse, (a * v - c * u) * inverse), lx.RESULTS.successful, {}

    def transpose(self, state: tuple[Pair, Pair], options: Any) -> tuple[Any, Any]:
        return tuple(zip(*state, strict=True)), options

    def conj(self, state: tuple[Pair, Pair], options: Any) -> tuple[Any, Any]:
        return state, options

    def assume_full_rank(self) -> bool:
        return True


def _errors(s: Setting) -> Pair:
    def equations(logs: Pair, tilt: Pair) -> tuple[Pair, Array]:
        """The logs of two ratios that must be 1, and 𝒦."""
        (y, g), (q, z) = map(jnp.exp, logs), tilt
        alpha, floor = s.a2 * (MU2 * y + q), s.h * (MU2 + q)
        beta = 1 / g + floor
        b = beta + alpha * (1 / s.psi_D - 1)
        r = 2 * beta / (b + jnp.sqrt(b * b + 4 * alpha * beta))
        G = 1 / (alpha * r + beta)
        samples = y * (1 + (s.a2 * MU2 * r * G + s.v2 * g) / s.psi_n)
        features = (g * (s.s2 + s.v2 * y - z) + (alpha * r + floor) * G) / s.psi_p
        return (jnp.log(samples), jnp.log(features)), G

    def K(tilt: Pair) -> Array:
        y, omega = first_guess(s)
        root = optx.root_find(
            lambda logs, tilt: equations(logs, tilt)[0],
            optx.Newton(rtol=0, atol=TOLERANCE, linear_solver=Cramer()),
            (jnp.log(y), -jnp.log(omega)),
            tilt,
            max_steps=30,
            adjoint=optx.ImplicitAdjoint(Cramer()),
            throw=False,
        )
        return equations(root.value, tilt)[1]

    value, slopes = jax.value_and_grad(K)((jnp.zeros_like(s.lam), -s.lam))
    return errors(value, *slopes, s)


def _in_blocks(setting_at: Callable[[Array], Setting], start: Array, count: int) -> Array:
    index = (start + jnp.arange(count)).reshape(-1, min(BLOCK, count))
    found = jax.lax.map(jax.vmap(lambda i: _errors(setting_at(i))), index)
    return jnp.stack(found).reshape(2, -1)


@jax.jit(static_argnums=2)
def _on_grid(axes: list[Array], start: Array, count: int) -> Array:
    per_t = levels(axes[0], jnp)

    def setting_at(index: Array) -> Setting:
        i, *others = jnp.unravel_index(index, [len(axis) for axis in axes])
        return Setting(
            *(x[i] for x in per_t), *(x[j] for x, j in zip(axes[1:], others, strict=True))
        )

    return _in_blocks(setting_at, start, count)


@jax.jit(static_argnums=2)
def _at_points(columns: list[Array], start: Array, count: int) -> Array:
    def setting_at(index: Array) -> Setting:
        t, *others = (x[index] for x in columns)
        return Setting(*levels(t, jnp), *others)

    return _in_blocks(setting_at, start, count)


def _on_all_cores(program: Callable[..., Array], arrays: list[np.ndarray], size: int) -> np.ndarray:
    """JAX clips indices, so the last call is padded with the last point."""
    count = min(size, BLOCK) * min(math.ceil(size / BLOCK), BLOCKS_PER_CALL)
    if size <= count:
        return np.asarray(program(arrays, 0, count))[:, :size]
    arrays = jax.device_put(arrays)
    parts = _POOL.map(
        lambda start: np.asarray(program(arrays, start, count)), range(0, size, count)
    )
    return np.concatenate(list(parts), 1)[:, :size]


def grid_errors(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    return _on_all_cores(_on_grid, list(axes.values()), math.prod(map(len, axes.values())))


def scattered_errors(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    return _on_all_cores(_at_points, list(columns.values()), len(columns["t"]))
