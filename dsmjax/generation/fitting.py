"""The weights of a score network in closed form, by the simulator's ridge regression."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from dsmjax.execution.placement import find_placement
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.checks import RANGES, one_number
from dsmjax.model.schedule import signal_and_noise
from dsmjax.numerics.flags import flag
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import Status, first_failure, unless
from dsmjax.simulation.moments.series import check_tolerance
from dsmjax.simulation.planning.plan import RunOptions, make_jobs
from dsmjax.simulation.planning.sizes import Sizes, draw_counts
from dsmjax.simulation.ridge import back_substitute, factorise, is_regular
from dsmjax.simulation.trial import Experiment, Trial, TrialSpec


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
    n, p = np.array(len(x)), np.array(len(W))
    sizes = Sizes(x.shape[1], n, p, None, draw_counts(one_number("m", m), n), test_samples=None)
    options = RunOptions(check_tolerance(tolerance), find_placement(W, x).first(1))
    [job], _ = make_jobs(activation, sizes, {"t": t, "lam": lam, "tau": np.inf}, 1, options)
    A, status = _ridge_weights(job.spec, W, activation, noise, x, job.experiments)
    if not is_traced(status) and status != Status.OK:
        raise ValueError(f"the fit failed: {Status(int(status)).message}")
    return A


@functools.partial(jax.jit, static_argnums=0)
def _ridge_weights(
    spec: TrialSpec, W: Array, activation: Standardised, noise: Stream, x: Array, one: Experiment
) -> tuple[Array, Array]:
    experiment = Experiment(*(values[0] for values in one))
    p, t, lam = len(W), experiment.t, experiment.lam[0]
    smoother, W = spec.smoother(activation, t), W / np.sqrt(spec.d)
    trial = Trial(spec, experiment, activation, smoother, lambda i: x[i % len(x)], W, noise)
    moments, of_features = trial.train_moments()
    factor, factored, forward = factorise(moments, lam, spec.sizes)
    B, inverse_norm = back_substitute(factor, forward, jnp.array(p))
    status = first_failure(
        unless(RANGES["lam"].holds(lam) & RANGES["t"].holds(t), Status.BAD_INPUT),
        activation.status,
        of_features.max(),
        unless((factored == p) & is_regular(moments.U, p, inverse_norm), Status.SINGULAR),
    )
    return flag(status == 0, -jnp.sqrt(p / signal_and_noise(t)[1]) * B.T), status
