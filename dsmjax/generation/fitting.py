"""The denoising loss of a `ScoreNetwork`, and the two ways to minimise it."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dsmjax.execution.memory import require_memory
from dsmjax.model.activations.nonlinearity import standardise
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import RANGES, one_number, whole_number
from dsmjax.model.schedule import add_noise, signal_and_noise
from dsmjax.numerics.flags import flag
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.empirical import Terms
from dsmjax.simulation.moments.series import capacity, check_tolerance, choose_cut, highest_order
from dsmjax.simulation.planning.memory import bytes_per_seed, require_device_memory
from dsmjax.simulation.planning.sizes import draw_counts
from dsmjax.simulation.ridge import back_substitute, factorise, is_regular
from dsmjax.simulation.trial import Layout, Setting, Trial, share, train_moments

if TYPE_CHECKING:
    from .network import ScoreNetwork


def denoising_loss(network: "ScoreNetwork", x: Array, z: Array, lam: Any) -> Array:
    h = signal_and_noise(network.t)[1]
    residual = jnp.sqrt(h) * network(add_noise(x, network.t, z)) + z
    return (residual**2).mean() + h * lam * (network.A**2).mean()


def ridge_weights(network: "ScoreNetwork", x: Array, lam: Any, m: float, tolerance: float) -> Array:
    (n, d), activation, tolerance = (
        x.shape,
        standardise(network.activation),
        check_tolerance(tolerance),
    )
    draws = int(draw_counts(one_number("m", m), np.asarray(n)))
    order, converged, _ = choose_cut(activation, network.t.reshape(1), d, tolerance)
    double = np.dtype(np.float64)
    terms = Terms(capacity(order[0], highest_order(activation, d, tolerance)), double, double)
    layout = Layout(
        d=d,
        sizes=(network.p,),
        room=n * max(draws, 1),
        has_draws=bool(draws),
        test_samples=None,
        uses_eigenvectors=False,
        terms=terms,
        tolerance=tolerance,
    )
    require_device_memory(bytes_per_seed(layout), f"a fit with p = {network.p:,}")
    setting = Setting(network.t, None, n, draws, order[0], converged[0], lam, None)
    A, status = _ridge_weights(layout, network, activation, x, setting)
    if not is_traced(status) and status != Status.OK:
        cause = Status(int(status)).message
        if (power := float((x**2).mean())) > 10:
            cause = f"x has mean square {power:.3g}; scale it to about 1, as Dataset(x).rows does"
        raise ValueError(f"the fit failed: {cause}")
    return A


@functools.partial(jax.jit, static_argnums=0)
def _ridge_weights(
    layout: Layout, network: "ScoreNetwork", activation: Standardised, x: Array, setting: Setting
) -> tuple[Array, Array]:
    p, lam = network.p, setting.lams
    trial = Trial(lambda indices: x[indices % len(x)], network.W / np.sqrt(layout.d), network.noise)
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


def descend(
    network: "ScoreNetwork",
    x: Array,
    lam: Any,
    m: float,
    optimiser: Any,
    steps: int,
    batch_size: int | None,
) -> tuple["ScoreNetwork", Array]:
    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise ValueError(f"optimiser must be like optax.adam(0.1), got {optimiser!r:.60}")
    draws = int(draw_counts(one_number("m", m), np.asarray(len(x))))
    steps = whole_number("steps", steps)
    batch = len(x) if batch_size is None else whole_number("batch_size", batch_size)
    require_memory(32.0 * batch * (network.p + network.d) + 16.0 * steps, "this training run")
    trained, losses = _descend(optimiser, steps, batch, draws, network, x, lam)
    if not is_traced(losses) and not np.isfinite(losses).all():
        step = np.isfinite(losses).argmin()
        raise ValueError(f"training diverged at step {step}; lower the learning rate")
    return trained, losses


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _descend(
    optimiser: Any, steps: int, batch: int, draws: int, network: "ScoreNetwork", x: Array, lam: Any
) -> tuple["ScoreNetwork", Array]:
    import optax

    optimiser = optax.with_extra_args_support(optimiser)
    shuffled = network.noise.child(-1).permutation(len(x))

    def step(carry: tuple[Array, Any], index: Array) -> tuple[tuple[Array, Any], Array]:
        A, state = carry
        visit, place = jnp.divmod(network.visits + index * batch + jnp.arange(batch), len(x))
        sample, draw = shuffled[place], visit % draws if draws else visit
        z = network.noise.child(sample).paired(draw).normal(network.d)

        def loss(A: Array) -> Array:
            return denoising_loss(network.with_weights(A), x[sample], z, lam)

        value, grad = jax.value_and_grad(loss)(A)
        update, state = optimiser.update(grad, state, A, value=value, grad=grad, value_fn=loss)
        return (A + update, state), value

    (A, _), losses = jax.lax.scan(step, (network.A, optimiser.init(network.A)), jnp.arange(steps))
    return dataclasses.replace(network, A=A, visits=network.visits + steps * batch), losses
