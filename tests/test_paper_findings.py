"""What holds of the findings of George and Macris. docs/searches.md quotes these figures."""

import numpy as np
import pytest

import dsmjax as dj

FOLD = dj.quadratic_fold(0.05)
PSI_D = np.linspace(0.1, 0.9, 9)


def dip(fold, t):
    """The largest relative fall of the score error as ψp grows past ψn, for four ψ_D."""
    data = dj.HiddenManifold(np.array([0.05, 0.1, 0.2, 0.5])[:, None], fold)
    psi_p = np.geomspace(10, 1000, 400)
    score = np.asarray(dj.learning_curve(data, "relu", t=t, psi_n=10, psi_p=psi_p, lam=1e-4).score)
    return (1 - score / np.maximum.accumulate(score, axis=1)).max(1)


def needed(t, eps, fold="identity"):
    data = dj.HiddenManifold(PSI_D, fold)
    return np.asarray(dj.sample_complexity(data, "relu", t=t, psi_p=1e3, lam=1e-4, eps=eps).psi_n)


def straightness(psi_n):
    return np.corrcoef(PSI_D, psi_n)[0, 1] ** 2


@pytest.mark.parametrize("t", [0.001, 0.1])
def test_the_score_error_dips_on_thin_linear_manifolds(t):
    depths = dip("identity", t)
    assert depths[0] > 0.6
    assert (np.diff(depths) < 0).all()
    assert depths[-1] == 0


@pytest.mark.parametrize("t", [0.001, 0.1])
def test_a_small_fold_weakens_the_dip(t):
    folded = dip(FOLD, t)
    assert folded[0] > 0.1
    assert (folded <= dip("identity", t) / 2).all()


@pytest.mark.parametrize("t", [0.001, 0.1])
def test_sample_complexity_grows_nearly_linearly(t):
    psi_n = needed(t, 0.1)
    assert (np.diff(psi_n) > 0).all()
    assert straightness(psi_n) > 0.97
    assert psi_n[1] / psi_n[0] == pytest.approx(2, rel=0.05)
    assert (np.diff(psi_n, 2) < 0).all()


def test_the_growth_levels_off_as_the_samples_approach_the_features():
    psi_n = needed(0.001, 0.005)
    assert straightness(psi_n) < 0.85
    assert psi_n[-1] < 1.2 * psi_n[3]


def test_a_small_fold_costs_samples_and_can_reverse_the_trend():
    assert (needed(0.001, 0.1, FOLD) > needed(0.001, 0.1)).all()
    assert (np.diff(needed(0.001, 0.02, FOLD)) < 0).all()
