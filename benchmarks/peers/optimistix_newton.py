"""A jitted, vmapped optimistix Newton, differentiated implicitly."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import Array

from .paper import Setting, errors, first_zeta, levels, ratios

jax.config.update("jax_enable_x64", True)


def _errors(s: Setting) -> Array:
    def residual(logs: Array, tilt: Array) -> Array:
        return jnp.log(jnp.stack(ratios(jnp.exp(logs), *tilt, s)[0]))

    def K(tilt: Array) -> Array:
        start, solver = jnp.log(jnp.stack(first_zeta(s))), optx.Newton(rtol=1e-8, atol=1e-8)
        root = optx.root_find(residual, solver, start, tilt, max_steps=30, throw=False)
        return ratios(jnp.exp(root.value), *tilt, s)[1]

    value, slopes = jax.value_and_grad(K)(jnp.stack([0.0, -s.lam]))
    return jnp.stack(errors(value, *slopes, s))


@jax.jit
def _on_grid(t: Array, *others: Array) -> Array:
    index, *rest = (x.ravel() for x in jnp.meshgrid(jnp.arange(len(t)), *others, indexing="ij"))
    settings = Setting(*(x[index] for x in levels(t, jnp)), *rest)
    return jax.vmap(_errors)(settings).T


def grid_errors(axes: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(_on_grid(*axes.values()))
