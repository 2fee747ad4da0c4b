"""The weights of a score network in closed form, by the simulator's ridge regression."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import RANGES, one_number
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.empirical import Terms
from dsmjax.simulation.moments.series import capacity, check_tolerance, choose_cut, highest_order
from dsmjax.simulation.planning.memory import bytes_per_seed, require_device_memory
from dsmjax.simulation.planning.sizes import draw_counts
from dsmjax.simulation.ridge import back_substitute, factorise, is_regular
from dsmjax.simulation.trial import Layout, Setting, Trial, share, train_moments


def ridge_weights(
    W: Float[Array, "p d"],
    activation: Standardised,
    t: Array,
    noise: Stream,
    x: Float[Array, "n d"],
    *,
    lam: ArrayLike,
    m: float,
    tolerance: float,
) -> Float[Array, "d p"]:
    (n, d), p, tolerance = x.shape, len(W), check_tolerance(tolerance)
    draws = int(draw_counts(one_number("m", m), np.asarray(n)))
    order, converged, _ = choose_cut(activation, t.reshape(1), d, tolerance)
    double = np.dtype(np.float64)
    terms = Terms(capacity(order[0], highest_order(activation, d, tolerance)), double, double)
    layout = Layout(
        d=d,
        sizes=(p,),
        room=n * max(draws, 1),
        has_draws=bool(draws),
        test_samples=None,
        uses_eigenvectors=False,
        terms=terms,
        tolerance=tolerance,
    )
    require_device_memory(bytes_per_seed(layout), f"a fit with p = {p:,}")
    setting = Setting(t, None, n, draws, order[0], converged[0], lam, None)
    A, status = _ridge_weights(layout, W, activation, noise, x, setting)
    if not is_traced(status) and status != Status.OK:
        raise ValueError(f"the fit failed: {Status(int(status)).message}")
    return A


@functools.partial(jax.jit, static_argnums=0)
def _ridge_weights(
    layout: Layout, W: Array, activation: Standardised, noise: Stream, x: Array, setting: Setting
) -> tuple[Array, Array]:
    p, lam = len(W), setting.lams
    trial = Trial(lambda indices: x[indices % len(x)], W / np.sqrt(layout.d), noise)
    moments, of_features = train_moments(layout, share(layout, activation, setting), trial)
    factor, factored, forward = factorise(moments, lam, layout.sizes)
    B, inverse_norm = back_substitute(factor, forward, jnp.array(p))
    status = first_failure(
        unless(RANGES["lam"].holds(lam) & RANGES["t"].holds(setting.t), Status.BAD_INPUT),
        activation.status,
        of_features.max(),
        unless((factored == p) & is_regular(moments.U, p, inverse_norm), Status.SINGULAR),
    )
    return flag(status == 0, -jnp.sqrt(p / signal_and_noise(setting.t)[1]) * B.T), status
