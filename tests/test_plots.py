import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dsmjax as dj

PSI = np.geomspace(0.5, 50, 9)
DATA = dj.HiddenManifold(0.3)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_each_combination_and_variable_gets_a_curve(ax):
    result = dj.sweep(DATA, "relu", t=[0.01, 0.1], psi_n=4, psi_p=PSI[::-1], lam=1e-3)
    dj.plot_curves(result, ax=ax)
    assert len(ax.lines) == 4 and ax.get_xscale() == "log" and r"\psi_p" in ax.get_xlabel()
    assert_array_equal(ax.lines[3].get_xydata().T, [PSI, result.train.sel(t=0.1)[::-1]])
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["$t$ = 0.01", "$t$ = 0.1", "test error", "train error"]


def test_a_plain_result_is_drawn_against_named_axes(ax):
    curve = dj.learning_curve(DATA, "relu", t=0.1, psi_n=4, psi_p=PSI, lam=1e-3)
    dj.plot_curves(curve, "score", psi_p=PSI, ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), curve.score)
    with pytest.raises(ValueError, match="name the axes"):
        dj.plot_curves(curve, ax=ax)


def test_a_simulation_is_drawn_with_its_standard_errors(ax):
    found = dj.simulate(DATA, "relu", d=10, key=0, seeds=3, t=0.1, psi_n=2, psi_p=[1, 3], lam=1e-2)
    dj.plot_curves(found, "test", psi_p=[1, 3], ax=ax)
    points, (low, high), _ = ax.containers[0]
    assert_allclose(points.get_ydata().astype(float), found.mean.test)
    assert_allclose((high.get_ydata() - low.get_ydata()).astype(float), 2 * found.stderr.test)


def test_a_phase_diagram_holds_the_values_and_the_diagonal(ax):
    result = dj.sweep(DATA, "relu", t=[0.01, 0.1], psi_n=PSI[:5], psi_p=PSI, lam=1e-3)
    with pytest.raises(ValueError, match="needs two dimensions"):
        dj.plot_phase(result, ax=ax)
    dj.plot_phase(result.sel(t=0.01), ax=ax)
    assert_array_equal(ax.collections[0].get_array(), result.score.sel(t=0.01))
    assert_array_equal(*ax.lines[0].get_data())


def test_a_density_is_drawn_against_x(ax):
    law = dj.eigenvalue_density(DATA, "relu", t=0.1, psi_n=2, psi_p=3, x=PSI)
    assert_array_equal(dj.plot_curves(law, x=PSI, ax=ax).lines[0].get_ydata(), law.density)


def test_zero_is_left_off_a_logarithmic_axis(ax):
    dj.plot_phase(dj.sweep(DATA, "relu", t=0.1, psi_n=4, psi_p=PSI, lam=[0, 1e-4, 1e-2, 1]), ax=ax)
    assert_allclose(ax.get_xlim(), [1e-5, 10])
