"""The test, train and score errors of the fitted score, at finite d."""

import inspect
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, Int

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.checks import check
from dsmjax.model.data.base import AbstractData
from dsmjax.numerics.flags import flag
from dsmjax.numerics.statistics import standard_error
from dsmjax.numerics.streams import Key
from dsmjax.numerics.tracing import is_traced
from dsmjax.results import AbstractResult
from dsmjax.simulation.moments.series import TOLERANCE
from dsmjax.simulation.planning.request import make_request
from dsmjax.simulation.planning.sizes import Seeds, Sizes

from .errors import measure_errors
from .jobs import Measured, run_jobs


class Errors(NamedTuple):
    """One statistic of each error."""

    test: Array
    train: Array
    score: Array | None


class Simulation(AbstractResult):
    """The errors per dimension of each seed, of shape (seeds, *points).

    Attributes:
        test, train: the denoising loss on fresh and on training samples.
        score: (test − E*)/h, with E* the test error of the exact score at this d. For a `Dataset`
            E* is that of the Gaussian with its covariance, so `score` can be negative. None on a
            folded manifold.
        status: a `Status` per seed and point.
        n, p, D: the numbers of samples, features and manifold dimensions at each point. `D` is
            None unless the data are a `HiddenManifold`.
        d: the dimension.
    """

    test: Float[Array, " seeds *points"]
    train: Float[Array, " seeds *points"]
    score: Float[Array, " seeds *points"] | None
    status: Int[Array, " seeds *points"]
    n: Int[np.ndarray, "*points"]
    p: Int[np.ndarray, "*points"]
    D: Int[np.ndarray, "*points"] | None
    _setting: dict[str, Any]  # All else that must match for runs to be extrapolated together.
    d: int = eqx.field(static=True)
    _seed_axis: int = eqx.field(static=True)  # Counted from the end, which `vmap` leaves alone.

    @property
    def mean(self) -> Errors:
        """Over the seeds. NaN at a point where any seed failed."""
        return self._over_seeds(lambda x, axis: x.mean(axis))

    @property
    def stderr(self) -> Errors:
        """The standard error of `mean`. NaN if there is only one seed."""
        return self._over_seeds(standard_error)

    def _over_seeds(self, statistic: Callable[[Array, int], Array]) -> Errors:
        errors = Errors(self.test, self.train, self.score)
        return jax.tree.map(lambda x: statistic(jnp.asarray(x), self._seed_axis), errors)

    def _shown(self) -> dict[str, Any]:
        means = {f"mean.{name}": value for name, value in self.mean._asdict().items()}
        sizes = {"d": self.d, "D": self.D, "n": self.n, "p": self.p}
        shown = {"seeds": self.test.shape[self._seed_axis]} | sizes | means
        return {name: value for name, value in shown.items() if value is not None}


def simulate(
    data: AbstractData,
    activation: NonlinearityLike,
    *,
    d: int | None = None,
    key: Key,
    seeds: Seeds = 8,
    t: ArrayLike,
    psi_n: ArrayLike,
    psi_p: ArrayLike,
    lam: ArrayLike,
    m: ArrayLike = math.inf,
    tau: ArrayLike | None = None,
    test_samples: int | None = None,
    tolerance: float = TOLERANCE,
    dtype: DTypeLike = "float64",
    batch_size: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Draw data and features in dimension `d`, fit the score, and measure its errors.

    All numbers broadcast with each other and with the data's `psi_D`. Those that set a size
    must be static: the three ratios and `m`. A seed's result depends only on `key` and its index.

    Args:
        data: a `HiddenManifold`, `Gaussian` or `Dataset`.
        activation: a name or a JAX function. It is standardised.
        d: the dimension. A `Dataset` has its own.
        key: a JAX key or an integer.
        seeds: how many independent repeats, or a list of their indices.
        t: the diffusion time.
        psi_n, psi_p: samples and features per dimension. The counts are rounded.
        lam: the ridge penalty λ.
        m: noise draws per training sample. By default the noise is averaged in closed form.
        tau: the time of gradient flow from zero weights. By default it has converged.
        test_samples: how many held-out samples to test on. By default Gaussian data need none,
            a folded manifold takes 2,000, and a `Dataset` a fifth of its rows, up to 2,000.
        tolerance: for cutting the series that averages over the noise. With many features, a
            plain call sums its small terms in float32 where their rounding is below this too.
        dtype: "float32" uses it for every matrix, which is faster and less accurate.
        batch_size: seeds per device at once. By default what fits a CPU's cache or a GPU's memory.
        progress: whether a long plain call shows a progress bar.
    """
    numbers = {"t": t, "psi_n": psi_n, "psi_p": psi_p, "lam": lam, "m": m, "tau": tau}
    options = {"test_samples": test_samples, "tolerance": tolerance, "dtype": dtype}
    options |= {"batch_size": batch_size, "may_round": True}
    request = make_request(data, activation, d=d, key=key, seeds=seeds, **options, **numbers)
    errors, status = _assemble(run_jobs(measure_errors, request, progress), request.positions)
    sizes = request.sizes
    setting = check(t=t, lam=lam, m=m, tau=math.inf if tau is None else tau)
    setting |= {"activation": request.inputs.activation.hermite, "data": _fingerprint(data)}
    return Simulation(
        test=errors["test"],
        train=errors["train"],
        score=errors.get("score"),
        status=status,
        n=sizes.n,
        p=sizes.p,
        D=sizes.D,
        d=sizes.d,
        _setting=setting,
        _seed_axis=-status.ndim,
    )


def _fingerprint(data: AbstractData) -> np.float64 | None:
    """A number that differs between different data, their ratios aside. None if they are traced."""
    if is_traced(data):
        return None
    described = {name: np.ravel(x).tolist() for name, x in data.description().items()}
    return np.float64(zlib.crc32(repr(described).encode()))


def check_simulation(data: AbstractData, activation: NonlinearityLike, **arguments: Any) -> Sizes:
    """Raise the errors that `simulate` would, without running it, or return its sizes.

    It takes the `arguments` of `simulate`, and needs no `key`.
    """
    given = inspect.signature(simulate).bind(data, activation, **{"key": 0} | arguments)
    given.apply_defaults()
    del given.arguments["progress"]
    return make_request(**given.arguments).sizes


@jax.jit
def _assemble(results: list[Measured], positions: Array) -> tuple[dict[str, Array], Array]:
    def gather(*parts: Array) -> Array:
        by_seed = [part.swapaxes(0, 1).reshape(part.shape[1], -1) for part in parts]
        return jnp.concatenate(by_seed, axis=1)[:, positions]

    errors, status = jax.tree.map(gather, *results)
    return {name: flag(status == 0, value) for name, value in errors.items()}, status
