"""The forms that the solver uses, against the potential Φ and the plain equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import log_uniform

import dsmjax as dj
from dsmjax.theory.core import conditioning, pairs, potential, root
from dsmjax.theory.core.errors import errors_by_derivatives, ridge_errors
from dsmjax.theory.points import as_list, locate, pose, prepare

COUNT = 40
MILD = {"t": (0.01, 2), "psi_n": (0.2, 9), "psi_p": (0.2, 9), "lam": (1e-3, 1), "m": (1.1, 9)}
CASES = {
    "folded": (dj.HiddenManifold(0.3, "tanh"), "relu", {"m": np.inf}),
    "linear features": (dj.Gaussian([3.0, 1.0, 0.0]), "identity", {}),
    "finite d": (dj.Gaussian([3.0, 1.0]), "softplus", {"d": 30.0}),
}


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def problem(request):
    data, activation, more = request.param
    at = log_uniform(0, COUNT, MILD) | more
    at["psi_p"][:10], at["psi_p"][10:20] = (
        at["psi_n"][:10],
        1.1,
    )  # Where unused capacity is counted.
    model, numbers = prepare(data, activation, **at)
    return jax.jit(lambda: pose(model, as_list(dict, locate(model, numbers))))()


def solved(p):
    return root.solve(p, jnp.zeros(COUNT, np.int8))[0]


def test_the_equations_are_the_gradient_of_the_potential_everywhere(problem):
    @jax.jit
    def both(p, x):
        slopes = jax.grad(lambda x: potential.potential(x, p).sum())(x)
        fit, by_logs = p.fit(x), [a * slope for a, slope in zip(x, slopes, strict=True)]
        *rows, (left, right) = root.equations(x, p)
        found = [
            (a - b) * p.psi_n / row.inverse_count for (a, b), row in zip(rows, p.rows, strict=False)
        ]
        features, spent = potential.feature_equation(fit, potential.loads(fit, p)[0], p)
        # Counting the first row type's unused rows adds that row's equation to the last.
        gap = left - right - by_logs[-1]
        return [*found, features - spent], by_logs, jnp.minimum(abs(gap), abs(gap - found[0]))

    count = 2 + (problem.rows[1].inverse_count is not None)
    found, expected, gap = both(
        problem, tuple(np.random.default_rng(1).lognormal(size=(count, COUNT)))
    )
    assert_allclose(found, expected, rtol=1e-10, atol=1e-11)
    assert_allclose(gap, 0, atol=1e-11)


def test_the_pair_system_holds_at_two_ridges(problem):
    @jax.jit
    def sides(p):
        moved = p._replace(ridge=3 * p.ridge)
        fit, other = p.fit(solved(p)), moved.fit(solved(moved))
        H, parts = pairs.overlaps(fit, other, p), pairs.mean_fit_errors(fit, other, p)
        b = [row.of(parts) for row in p.rows]
        kE, Z = conditioning.solve_pair_system(b, H, fit, other, p)
        beyond, Q = pairs.pair_system(kE, Z, H, fit, other, p)
        rows = zip(kE, fit.y, other.y, p.rows, b, beyond, strict=False)
        again = [y * y2 * row.inverse_count / p.psi_n * (b + E) for _, y, y2, row, b, E in rows]
        weak = conditioning.early_mean_fit_errors(fit, other, p)
        return [*kE, Z, *parts.values()], [*again, Q / p.psi_p, *map(weak.get, parts)]

    assert_allclose(*sides(problem), rtol=1e-10)


def test_the_errors_are_the_derivatives_of_the_penalised_loss(problem):
    @jax.jit
    def both(p):
        x = solved(p)
        return ridge_errors(p.fit(x), p)[:2], errors_by_derivatives(x, p)

    assert_allclose(*both(problem), rtol=1e-10)
