"""The exact score against reference values, closed forms, dense quadrature and message passing.

Compiling takes most of the time, so the tests share a few kinds of fold and one batch size.
"""

import gamp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsmjax as dj
from dsmjax.model.activations.nonlinearity import standardise
from dsmjax.model.replica.bounds import rising_until
from dsmjax.model.replica.fold import Fold, make_profile
from dsmjax.model.replica.forward_mode import pointwise
from dsmjax.model.replica.local import local_averages
from dsmjax.model.replica.maximum import maximise
from dsmjax.numerics.polynomials import find_piece
from dsmjax.numerics.quadrature.marching import integrate
from dsmjax.numerics.solvers.bracket import bracketed_root

BATCH = 24
FOLDS = {
    "quadratic_0.05": dj.quadratic_fold(0.05),
    "relu": "relu",
    "abs": "abs",
    "tanh": "tanh",
    "sin3": lambda x: jnp.sin(3 * x),
}


def solve(fold, psi_D, t):
    psi_D, t = np.broadcast_arrays(psi_D, t)
    result = dj.exact_score(dj.HiddenManifold(np.resize(psi_D, BATCH), fold), t=np.resize(t, BATCH))
    return jax.tree.map(lambda x: np.asarray(x)[: t.size].reshape(t.shape), result)


def assert_close(actual, expected, atol=0.0, rtol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)


def dense_averages(fold, kinks, t, q):
    """E[E[w | Y, V]²], E* and Ψ, with every V, u and y paired. For q not too near 1."""
    a, root_h, std = np.exp(-t), np.sqrt(-np.expm1(-2 * t)), np.sqrt(1 - q)
    edges = np.union1d(np.arange(-7, 7, 2 * min(root_h, std, 0.2)), kinks)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    u, du = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
    x = np.asarray(fold(u))
    dv, dy = std / 5, root_h / 5
    v, y = np.arange(-7, 7, dv), np.arange(a * x.min() - 7 * root_h, a * x.max() + 7 * root_h, dy)

    def normal(x):
        return np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)

    w = (u - np.sqrt(q) * v[:, None]) / std
    prior, likelihood = normal(w) * du / std, normal((y - a * x[:, None]) / root_h) / root_h
    p, of_w, of_x = ((prior * factor) @ likelihood + 1e-300 for factor in (1, w, x))
    of_z = (y * p - a * of_x) / root_h
    terms = of_w**2 / p, p - of_z**2 / p, p * np.log(p)
    return [dv * dy * normal(v) @ term.sum(1) for term in terms]


def test_replica_formula_of_a_linear_fold_is_the_closed_form():
    psi_D, t = np.array([0.01, 0.2, 0.9, 1.0]), np.array([1e-4, 3e-3, 0.1, 1, 3, 10])[:, None]
    assert dj.HiddenManifold(psi_D, dj.quadratic_fold(0.0)).is_folded
    replica, closed = solve(dj.quadratic_fold(0.0), psi_D, t), solve("identity", psi_D, t)
    assert_close(replica.test, closed.test, atol=1e-9)
    assert_close(replica.test, closed.test, rtol=1e-7)
    assert_close(replica.overlap, closed.overlap, atol=1e-9)
    assert_close(psi_D * replica.free_energy, psi_D * closed.free_energy, atol=1e-9)


def test_gaussian_data_has_no_latent():
    eigenvalues, a2 = np.array([0.0, 0.5, 2.5]), np.exp(-0.6)
    result = dj.exact_score(dj.Gaussian(eigenvalues), t=0.3)
    assert_close(result.test, np.mean(a2 * eigenvalues / (a2 * eigenvalues + 1 - a2)), rtol=1e-14)
    assert result.overlap is None and result.free_energy is None


@pytest.mark.parametrize("seed", range(4))
def test_never_above_the_gaussian_bound(seed):
    rng = np.random.default_rng(seed)
    fold = dj.leaky_relu(rng.uniform(-1, 1)) if seed % 2 else dj.quadratic_fold(rng.uniform())
    psi_D, t = np.sort(10 ** rng.uniform(-2, 0, 8)), 10 ** rng.uniform(-1.5, 1, (3, 1))
    a2 = np.exp(-2 * t)
    psi_D, a2 = np.broadcast_arrays(psi_D, a2)
    bound = a2 * np.asarray(dj.HiddenManifold(psi_D, fold).spectrum.resolvent(a2, 1 - a2)[1])
    result = solve(fold, psi_D, t)
    assert (result.test > 0).all() and (result.test <= bound * (1 + 1e-9)).all()
    assert (np.diff(result.overlap) < 1e-9).all()


def test_overlap_leaves_zero_continuously_for_an_even_fold():
    result = solve("abs", np.linspace(0.6, 0.9, BATCH), 0.5)
    informed = result.overlap > 1e-12
    assert result.ok.all() and 1 < informed.sum() < BATCH
    assert np.abs(np.diff(result.overlap)).max() < 0.03
    assert_close(result.test[~informed], result.test[-1], atol=1e-12)


def test_free_energy_is_continuous_where_the_overlap_jumps():
    low, high = 0.35, 0.4
    for _ in range(3):
        psi_D = np.linspace(low, high, BATCH)
        result = solve(FOLDS["sin3"], psi_D, 0.1)
        jump = np.argmin(np.diff(result.overlap))
        low, high = psi_D[jump : jump + 2]
    assert result.overlap[jump] - result.overlap[jump + 1] > 0.9
    # ψ_D·f is convex in ψ_D, with the slope (q + log(1 − q))/2.
    slopes = (result.overlap + np.log1p(-result.overlap)) / 2
    assert (
        slopes[jump] < np.diff(psi_D * result.free_energy)[jump] / (high - low) < slopes[jump + 1]
    )


@pytest.mark.parametrize(
    ("fold", "kinks", "psi_D", "t"),
    [
        ("relu", [0.0], 0.8, 1e-4),
        ("abs", [0.0], 0.9, 0.02),
        (dj.quadratic_fold(0.7), [], 0.8, 0.1),
    ],
)
def test_against_dense_quadrature(fold, kinks, psi_D, t):
    result = solve(fold, psi_D, t)
    q = result.overlap
    explained, test, evidence = dense_averages(dj.nonlinearity(fold), kinks, t, q)
    assert_close(psi_D * q, explained, atol=1e-7)
    assert_close(result.test, test, atol=1e-7)
    assert_close(result.free_energy, (q + np.log1p(-q)) / 2 + evidence / psi_D, atol=1e-7)


def test_local_rule_is_right_wherever_it_says_so():
    fold, gain, std = dj.quadratic_fold(0.05), 30.0, 0.1
    centres = np.linspace(-4, 0, 17)  # The fold turns at −3.1.
    rows, error = jax.jit(lambda f: local_averages(make_profile(f, gain), centres, std, 0.3))(
        Fold.of(standardise(fold))
    )
    trusted = error < 1e-9
    assert trusted[-1] and not trusted.all()

    w, step = np.linspace(-8, 8, 161, retstep=True)
    for centre, row in zip(centres[trusted], np.asarray(rows)[trusted], strict=True):
        signal = gain * np.asarray(fold(centre + std * w))
        noise = np.arange(signal.min() - 8, signal.max() + 8, step) - signal[:, None]
        joint = np.exp(-(w[:, None] ** 2 + noise**2) / 2) * step / (2 * np.pi)
        p, of_w, of_z = joint.sum(0), w @ joint, (joint * noise).sum(0)
        terms = of_w**2 / p, p - of_z**2 / p, p * np.log(p), p
        assert_close(row, step * np.sum(terms, axis=1), atol=1e-9)


def test_free_energy_rises_at_the_depths_that_the_table_skips():
    t, fold = 0.02, dj.leaky_relu(0.5)
    skipped = jax.jit(lambda f: rising_until(make_profile(f, np.expm1(2 * t) ** -0.5)))(
        Fold.of(standardise(fold))
    )
    assert skipped > 1
    for q in -np.expm1(-np.linspace(0, skipped, 4)):
        assert dense_averages(fold, [0.0], t, q)[0] > q


def test_a_point_does_not_depend_on_the_others_in_its_call():
    psi_D, t = np.geomspace(1, 0.01, 20), np.array([0.5, 1e-3, 0.02, 0.5])
    grid = dj.exact_score(dj.HiddenManifold(psi_D, FOLDS["quadratic_0.05"]), t=t[:, None]).test
    for i, j in (0, 0), (1, 7), (2, 19), (3, 17):
        assert grid[i, j] == solve(FOLDS["quadratic_0.05"], psi_D[j], t[i]).test


def test_against_message_passing():
    def relu(u):
        return (np.maximum(u, 0) - (2 * np.pi) ** -0.5) / np.sqrt(0.5 - 0.5 / np.pi)

    at = {"psi_D": 0.4, "t": 0.1}
    errors = [gamp.denoising_error(relu, **at, d=1000, seed=seed) for seed in range(20)]
    standard_error = np.std(errors, ddof=1) / np.sqrt(len(errors))
    assert abs(np.mean(errors) - solve("relu", **at).test) < 3 * standard_error
    # The test can tell E* from the best linear denoiser's error.
    a2 = np.exp(-0.2)
    bound = a2 * dj.HiddenManifold(0.4, "relu").spectrum.resolvent(a2, 1 - a2)[1]
    assert bound - np.mean(errors) > 10 * standard_error


@pytest.mark.slow
def test_gradients_of_a_fold_with_a_moving_jump_beside_bad_points():
    def outputs(t, psi_D, place):
        def fold(x):
            return x + jnp.where(x > place, 0.5, 0.0)

        result = dj.exact_score(dj.HiddenManifold(psi_D, fold), t=t)
        return jnp.stack([result.test[0], result.free_energy[0]]), result

    jacobian = jax.jit(jax.jacrev(outputs, (0, 1, 2), has_aux=True))

    def at(t, psi_D, place):
        return jacobian(np.array([t, -1, t, 1e-14]), np.array([psi_D, psi_D, np.nan, psi_D]), place)

    t, psi_D, place = point = np.array([0.2, 0.6, -0.4])
    (by_t, by_psi_D, by_place), result = at(*point)
    bad, far = dj.Status.BAD_INPUT, dj.Status.OUT_OF_RANGE
    assert result.status.tolist() == [0, bad, bad, far] and np.isnan(result.test[1:]).all()
    assert not by_t[:, 1:].any() and not by_psi_D[:, 1:].any()

    # The I-MMSE relation ties E* to the free energy, and the envelope theorem ties in q*.
    a2, q = np.exp(-2 * t), result.overlap[0]
    assert_close(a2 + (1 - a2) * psi_D * by_t[1, 0], result.test[0], atol=1e-7)
    assert_close(result.free_energy[0] + psi_D * by_psi_D[1, 0], (q + np.log1p(-q)) / 2, atol=1e-7)

    steps = 1e-4 * np.eye(3)
    differences = [(at(*point + e)[1].test[0] - at(*point - e)[1].test[0]) / 2e-4 for e in steps]
    assert_close([by_t[0, 0], by_psi_D[0, 0], by_place[0]], differences, atol=1e-6)


@pytest.mark.slow
def test_second_derivatives_under_vmap():
    def test(fold):
        return lambda t, psi_D: dj.exact_score(dj.HiddenManifold(psi_D, fold), t=t).test

    def hessians(fold):
        blocks = jax.jit(jax.vmap(jax.hessian(test(fold), (0, 1))))
        return np.array(blocks(jnp.array([0.3, 1.0]), jnp.array([0.7, 0.2])))

    assert_close(hessians(dj.quadratic_fold(0.0)), hessians("identity"), atol=1e-6)


def test_a_profile_notices_more_turns_than_it_can_hold():
    def has_every_piece(frequency):
        wave = jax.tree_util.Partial(lambda x: jnp.sin(frequency * x))
        return make_profile(
            Fold.of(standardise("tanh"))._replace(function=wave), 1.0
        ).has_every_piece

    assert jax.jit(jax.vmap(has_every_piece))(jnp.array([3.0, 25.0])).tolist() == [True, False]


def test_ratios_too_small_to_resolve_are_flagged_alone():
    result = solve(FOLDS["quadratic_0.05"], [1e-30, 0.5], 1.0)
    assert result.status.tolist() == [dj.Status.UNRESOLVED, 0] and np.isnan(result.test[0])
    assert result.test[1] == solve(FOLDS["quadratic_0.05"], 0.5, 1.0).test


def test_bad_arguments_are_named():
    data = dj.HiddenManifold(np.array([0.2, 0.5]), "relu")
    with pytest.raises(ValueError, match=r"t must be in \(0, inf\), got 0.0"):
        dj.exact_score(data, t=0.0)
    with pytest.raises(ValueError, match="shapes do not broadcast"):
        dj.exact_score(data, t=[0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="data must be"):
        dj.exact_score("relu", t=0.1)


def test_find_root_keeps_to_its_bracket_and_reports_failure():
    # Newton's method alone diverges on arctan from the middle of this bracket.
    targets = jnp.array([1.0, -3.0, 99.0, np.nan])
    root = bracketed_root(lambda x: jnp.arctan(x - targets), jnp.full(4, 50.0), -10.0)
    assert root.converged.tolist() == [True, True, False, False]
    assert_close(root.value[:2], targets[:2], atol=1e-14)


def test_find_root_has_third_derivatives():
    def cube_root(p):
        return bracketed_root(lambda x: p - x**3, 0.0, 10.0).value

    third = jax.jit(jax.grad(jax.grad(jax.grad(cube_root))))
    assert_close(third(8.0), 10 / 27 * 8 ** (-8 / 3), rtol=1e-12)


@pytest.mark.parametrize("count", [2, 3, 9, 14])
def test_find_piece_is_searchsorted_kept_within_the_edges(count):
    edges, x = np.arange(float(count)), np.arange(-1, count + 1, 0.5)
    expected = np.clip(np.searchsorted(edges, x) - 1, 0, count - 2)
    for unroll in (True, False):
        assert (jax.jit(find_piece, static_argnums=2)(edges, x, unroll) == expected).all()


def test_integrate_resolves_a_peak_and_refuses_a_pole():
    @jax.jit
    def area(width):
        def lorentzian(x):
            return 1 / ((x[:, None] - 0.3) ** 2 + width**2)

        return integrate(lorentzian, 1, jnp.array([-1.0, 1.0]), jnp.ones(()), 1e-6)[0]

    assert_close(area(0.01), 100 * (np.arctan(70) + np.arctan(130)), rtol=1e-12)
    assert np.isnan(area(0.0))


def test_pointwise_reverses_and_batches_a_loop_of_unknown_length():
    @pointwise
    def halved(columns, scale):
        x = jax.lax.while_loop(lambda x: x.max() > 1, lambda x: x / (1 + (x > 1)), columns[0])
        return scale[0] * x**3 + scale[1] ** 2 * x

    def plain(columns, scale):
        x = columns[0] / np.array([4.0, 1.0])
        return scale[0] * x**3 + scale[1] ** 2 * x

    def hessians(f, in_axes, *arguments):
        hessian = jax.hessian(lambda x, scale: jnp.sin(f((x,), scale)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(jax.vmap(hessian, in_axes))(*arguments))

    xs, scales = np.array([[3.0, 0.5], [2.5, 0.7]]), np.array([[1.0, 2.0], [0.3, -1.0]])
    for case in ((0, None), xs, scales[0]), ((None, 0), xs[0], scales):
        for ours, exact in zip(hessians(halved, *case), hessians(plain, *case), strict=True):
            assert_close(ours, exact, atol=1e-12)


def test_an_error_that_vanishes_is_zero_to_rounding_before_it_is_clamped():
    found = maximise(Fold.of(standardise("sign")), np.array(1e-4), np.linspace(0.1, 1, 10))
    assert not found.status.any()
    assert_close(found.test, 0, atol=1e-12)
