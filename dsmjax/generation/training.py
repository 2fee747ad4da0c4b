"""The weights of a score network, by gradient descent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from dsmjax.numerics.frozen import freeze
from dsmjax.numerics.streams import Stream
from dsmjax.numerics.tracing import is_traced

from .reverse import Rows

if TYPE_CHECKING:
    import optax

Weights = Float[Array, "d p"]


class Batches(NamedTuple):
    """Samples in a shuffled order, each with its `draws` of noise in turn, or fresh noise if 0."""

    x: Rows
    noise: Stream
    size: int
    draws: int

    def starting_at(self, visits: Array, order: Int[Array, " n"]) -> tuple[Rows, Rows]:
        visit, place = jnp.divmod(visits + jnp.arange(self.size), len(self.x))
        sample, draw = order[place], visit % self.draws if self.draws else visit
        return self.x[sample], self.noise.child(sample).paired(draw).normal(self.x.shape[1])


def descend(
    loss: Callable[[Weights, Rows, Rows], Array],
    A: Weights,
    optimiser: "optax.GradientTransformation",
    batches: Batches,
    starts: Int[Array, " steps"],
) -> tuple[Weights, Float[Array, " steps"]]:
    """Step down `loss(A, x, z)` on the batch at each of `starts`. Also gives each step's loss."""
    import optax

    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise ValueError(f"optimiser must be like optax.adam(0.1), got {optimiser!r:.60}")
    update = optax.with_extra_args_support(optimiser).update

    def run(A: Weights) -> tuple[Weights, Array]:
        order = batches.noise.child(-1).permutation(len(batches.x))

        def step(
            carry: tuple[Weights, optax.OptState], start: Array
        ) -> tuple[tuple[Weights, optax.OptState], Array]:
            (A, state), batch = carry, batches.starting_at(start, order)
            value, grad = jax.value_and_grad(loss)(A, *batch)
            change, state = update(
                grad, state, A, value=value, grad=grad, value_fn=lambda A: loss(A, *batch)
            )
            return (jnp.add(A, jnp.asarray(change)), state), value

        (A, _), losses = jax.lax.scan(step, (A, optimiser.init(A)), starts)
        return A, losses

    A, losses = _call(freeze(run, A), A)  # The optimiser is a user's function too.
    if not is_traced(losses) and not np.isfinite(losses).all():
        step = np.isfinite(losses).argmin()
        raise ValueError(f"training diverged at step {step}; lower the learning rate")
    return A, losses


_call = jax.jit(lambda function, A: function(A))
