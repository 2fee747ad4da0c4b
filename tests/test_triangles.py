"""Operations on lower triangles against NumPy, on each side of the size where BLAS takes over."""

import importlib.util
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from dsmjax.numerics.linalg import routines, triangles
from dsmjax.numerics.linalg.blas import FEWEST_ROWS


def problem(rows, dtype=float):
    """A positive definite matrix, its lower triangle under junk, and some columns."""
    rng = np.random.default_rng(rows)
    factor = rng.normal(size=(rows, 2 * rows))
    matrix = factor @ factor.T / rows
    lower = np.tril(matrix) + np.triu(rng.normal(size=matrix.shape), 1)
    return matrix, lower.astype(dtype), rng.normal(size=(rows, 5)).astype(dtype)


def every_operation(lower, columns, size, triangles=triangles):
    total = triangles.multiply(triangles.add_gram(lower, columns), lower)
    factor, _ = triangles.leading_cholesky(total, 0.5, (len(lower),))
    forward = triangles.leading_rows(triangles.solve_forward(columns, factor), size)
    solved = triangles.solve_backward(forward, factor, size)
    quadratic = (solved * triangles.quadratic_terms(lower, solved, size)).sum()
    return quadratic, triangles.inner(solved, columns[:7])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("rows", [FEWEST_ROWS - 1, FEWEST_ROWS + 45])
def test_operations_match_numpy(rows, dtype, tolerance):
    matrix, lower, columns = problem(rows, dtype)
    total = (matrix + columns @ columns.T) * matrix + 0.5 * np.eye(rows)
    compiled = jax.jit(every_operation)
    for size in (1, 50, rows):
        solved = np.zeros(columns.shape)
        solved[:size] = np.linalg.solve(total[:size, :size], columns[:size])
        quadratic, products = compiled(lower, columns, size)
        assert products.dtype == dtype
        np.testing.assert_allclose(quadratic, np.trace(solved.T @ matrix @ solved), rtol=tolerance)
        np.testing.assert_allclose(products, solved @ columns[:7].T, atol=tolerance)


def test_blas_operations_batch_differentiate_and_spare_their_inputs():
    _, lower, columns = problem(FEWEST_ROWS)
    on_device = jnp.asarray(lower)

    @jax.jit
    def value(scale):
        return every_operation(scale[0] * on_device, scale[1] * columns, 100)[0]

    scales = np.array([[1.0, 1.0], [2.0, 0.5]])
    np.testing.assert_allclose(jax.vmap(value)(scales), [value(s) for s in scales], rtol=1e-12)
    check_grads(value, (scales[1],), order=1, rtol=1e-6, eps=1e-5)
    triangles.add_gram(on_device, jnp.asarray(columns)).block_until_ready()
    np.testing.assert_array_equal(on_device, lower)


@pytest.mark.parametrize("rows", [20, FEWEST_ROWS + 45])
def test_a_block_that_is_not_positive_definite_spares_the_smaller(rows):
    matrix, lower, _ = problem(rows)
    lower[12, 12] = -1
    factor, size = jax.jit(triangles.leading_cholesky, static_argnums=2)(lower, 0.0, (5, 12, rows))
    assert size == 12
    np.testing.assert_allclose(np.tril(factor)[:12, :12], np.linalg.cholesky(matrix[:12, :12]))


def test_large_matrices_reach_syrk_and_potrf_only_in_tiles(monkeypatch):
    """Also in a derivative, where JAX calls potrf."""
    matrix, lower, columns = problem(2 * FEWEST_ROWS + 5)
    seen = []

    def spy(name, function):
        def call(*arguments, **options):
            if name in ("syrk", "potrf"):
                seen.append((name, len(options.get("c", arguments[0]))))
            return function(*arguments, **options)

        return call

    for finder in ("get_blas_funcs", "get_lapack_funcs"):
        find = getattr(routines, finder)
        monkeypatch.setattr(routines, finder, lambda x, find=find, **o: spy(x, find(x, **o)))
    monkeypatch.setattr(jax.lax.linalg, "cholesky", spy("potrf", jax.lax.linalg.cholesky))
    monkeypatch.setattr(routines, "MOST_ROWS", FEWEST_ROWS + 2)

    def log_determinant(lower, scale):
        factor = triangles.cholesky(triangles.add_gram(lower, scale * columns))
        return 2 * jnp.log(jnp.diagonal(factor)).sum(), factor

    run = jax.jit(jax.value_and_grad(log_determinant, 1, has_aux=True))
    (_, factor), slope = run(lower, 1.0)
    total = matrix + columns @ columns.T
    np.testing.assert_allclose(np.tril(factor), np.linalg.cholesky(total), atol=1e-12)
    np.testing.assert_allclose(slope, 2 * np.trace(columns.T @ np.linalg.solve(total, columns)))
    assert {name for name, _ in seen} == {"syrk", "potrf"}
    assert max(rows for _, rows in seen) <= routines.MOST_ROWS
    lower[3, 3] = -100
    assert np.isnan(run(lower, 1.0)[0][1][-1, -1])


def test_plain_jax_takes_over_if_buffer_callback_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.buffer_callback", None)
    plain = importlib.util.module_from_spec(triangles.__spec__)
    triangles.__spec__.loader.exec_module(plain)
    arguments = *problem(FEWEST_ROWS + 45)[1:], 50
    without = jax.jit(lambda *x: every_operation(*x, plain)[0])
    assert "callback" not in without.lower(*arguments).as_text()
    np.testing.assert_allclose(without(*arguments), jax.jit(every_operation)(*arguments)[0])
