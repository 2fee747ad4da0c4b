"""The samples of each kind of data."""

import jax
import numpy as np
import pytest

import dsmjax as dj
from dsmjax.simulation.draws import draw


@pytest.mark.parametrize(
    "data",
    [dj.HiddenManifold(0.5), dj.HiddenManifold(0.5, "relu"), dj.Gaussian.power_law(1.0)],
    ids=["linear", "folded", "gaussian"],
)
def test_samples_have_the_stated_covariance(data):
    drawn = draw(data, d=8, key=0)
    x, held_out = np.asarray(drawn.samples(100_000)), np.asarray(drawn.held_out(100_000))
    scales = np.sqrt(np.outer(x.var(0), x.var(0)))
    for rows in (x, held_out):
        assert (np.abs(np.cov(rows.T) - drawn.covariance) < 0.03 * scales).all()
    assert (np.abs(x.T @ (held_out - held_out.mean(0)) / len(x)) < 0.02 * scales).all()
    np.testing.assert_allclose(drawn.samples(5), x[:5], atol=1e-14)


def test_a_manifold_has_its_dimension_and_unit_variance():
    drawn = draw(dj.HiddenManifold(0.3), d=200, key=0)
    assert drawn.D == np.linalg.matrix_rank(drawn.samples(300)) == 60
    assert np.trace(drawn.covariance) / 200 == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (dj.Gaussian(), [1, 1, 1, 1]),
        (dj.Gaussian([1e-12, 3, 0, 1]), [3, 1, 1e-12, 0]),
        (dj.Gaussian([6, 0, 2], [1, 2, 1]), [3, 1, 0, 0]),
        (dj.Gaussian([5, 0, 1], [1, 0, 3]), [2.5, 0.5, 0.5, 0.5]),
        (dj.Gaussian.subspace(0.375), [8 / 3, 4 / 3, 0, 0]),
    ],
)
def test_a_spectrum_is_shared_out_among_the_coordinates(data, expected):
    np.testing.assert_allclose(draw(data, d=4, key=0).covariance, np.diag(expected), rtol=1e-11)


def test_samples_are_differentiable_in_a_spectrum_with_zeros():
    def variance(top):
        return draw(dj.Gaussian([top, 1.0, 0.0, 0.0]), d=4, key=0).covariance[0, 0]

    assert jax.jit(jax.grad(variance))(3.0) == pytest.approx(4 / (3 + 1) ** 2)


def test_a_dataset_is_shuffled_and_split():
    data = dj.Dataset(np.arange(60.0).reshape(30, 2))
    drawn = draw(data, key=0)
    both = np.concatenate([drawn.samples(20), drawn.held_out(10)])
    np.testing.assert_array_equal(np.sort(both, axis=0), data.rows)
    assert (both[:20] != data.rows[:20]).any()
    assert (both[:20] != draw(data, key=0, seed=1).samples(20)).any()
    with pytest.raises(ValueError, match="at most the 30 rows"):
        drawn.samples(31)


def test_a_draw_needs_one_manifold():
    with pytest.raises(ValueError, match="psi_D must be one number"):
        draw(dj.HiddenManifold([0.25, 0.5]), d=8, key=0)
