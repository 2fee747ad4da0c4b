import jax
import numpy as np
import pytest
from support import SUPPORTED, log_uniform

import dsmjax as dj
from dsmjax.simulation.spectrum import simulate_spectrum

COUNT = 4000  # One length for every call, to share compiled code.
SPIKED = dj.Gaussian([3.0, 1.0, 0.0], [1, 2, 1])
RAW_RELU = dj.nonlinearity("relu", raw_scale=True)


def density(data, activation, **numbers):
    numbers = {name: np.broadcast_to(np.float64(x), COUNT) for name, x in numbers.items()}
    return dj.eigenvalue_density(data, activation, **numbers)


def as_masses(data, activation, **at):
    """Eigenvalues and their weights, the atom first, by the midpoint rule in log(x − atom)."""
    atom = float(density(data, activation, x=1, **at).atom[0])
    heights, step = np.linspace(np.log(1e-5), np.log(100), COUNT, retstep=True)
    result = density(data, activation, x=atom + np.exp(heights), **at)
    assert result.ok.all()
    masses = np.append(result.atom_weight[0], result.density * np.exp(heights) * step)
    return atom + np.append(0, np.exp(heights)), masses


@pytest.mark.parametrize(
    ("activation", "t", "psi_n", "psi_p", "atom_weight", "variance"),
    [
        ("relu", 0.1, 2, 8, 1 - 3 / 8, 1),
        ("tanh", 0.05, 4, 2, 0, 1),
        ("tanh", 0.3, np.inf, 4, 3 / 4, 1),
        ("abs", 0.1, 2, 8, 1 - 2 / 8, 1),
        ("abs", 0.1, np.inf, 8, 1, 1),
        ("identity", 0.1, 2, 8, 1 - 1 / 8, 1),
        ("tanh", 10, 2, 8, 1 - 1 / 8, 1),
        (RAW_RELU, 0.1, 2, 8, 1 - 3 / 8, 0.5 - 0.5 / np.pi),
    ],
)
def test_the_weight_is_one_and_the_mean_is_the_variance(
    activation, t, psi_n, psi_p, atom_weight, variance
):
    x, masses = as_masses(SPIKED, activation, t=t, psi_n=psi_n, psi_p=psi_p)
    assert masses[0] == pytest.approx(atom_weight)
    assert [masses.sum(), masses @ x] == pytest.approx([1, variance], rel=5e-4)


def test_a_linear_model_of_isotropic_data_has_the_marchenko_pastur_law():
    x, psi_p = np.linspace(-1, 4, COUNT), 0.4
    low, high = (1 - psi_p**0.5) ** 2, (1 + psi_p**0.5) ** 2
    law = np.sqrt(np.maximum((high - x) * (x - low), 0)) / (2 * np.pi * psi_p * x)
    result = density(dj.Gaussian([1, 1, 1]), "identity", t=0.3, psi_n=np.inf, psi_p=psi_p, x=x)
    np.testing.assert_allclose(result.density, law, rtol=1e-8)


@pytest.mark.parametrize("is_listed", [True, False])
def test_no_point_of_the_supported_range_fails(is_listed):
    at = log_uniform(0, COUNT, SUPPORTED | {"x": (1e-12, 1e8)})
    psi_D, _ = at.pop("psi_D"), at.pop("lam")
    data = dj.Gaussian([1, 1e-12, 0]) if is_listed else dj.HiddenManifold(psi_D, "tanh")
    result = density(data, "relu", **at | {"x": density(data, "relu", **at).atom + at["x"]})
    assert result.ok.all() and (result.density >= 0).all() and (result.density > 0).sum() > 200


def test_agrees_with_simulation():
    at = {"t": 0.1, "psi_n": 2.0, "psi_p": 2.5}
    x, masses = as_masses(SPIKED, "erf", **at)
    sampled = np.ravel(simulate_spectrum(SPIKED, "erf", d=400, key=0, seeds=1, **at).eigenvalues)
    cuts = np.array([0.1, 0.2, 0.5, 1, 2, 5])[:, None]
    np.testing.assert_allclose((sampled < cuts).mean(1), (x < cuts) @ masses, atol=0.01)


def test_the_gradient_matches_differences_and_ignores_a_bad_point():
    x = np.append(np.nan, np.linspace(3, 6, COUNT - 1))

    def total(psi_n, x):
        at = {"t": np.full(COUNT, 0.1), "psi_p": np.full(COUNT, 4.0), "x": x}
        result = dj.eigenvalue_density(SPIKED, "relu", psi_n=psi_n * np.ones(COUNT), **at)
        return result.density[1:].mean(), result.status[0]

    slope, status = jax.jit(jax.grad(total, has_aux=True))(2.0, x)
    above, below = (total(2 + step, np.nan_to_num(x))[0] for step in (1e-5, -1e-5))
    assert status == dj.Status.BAD_INPUT and slope != 0
    np.testing.assert_allclose(slope, (above - below) / 2e-5, rtol=1e-6)
