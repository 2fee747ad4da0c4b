"""Reference values, under the compiler settings that users get. test_learning_curve.py has more."""

import numpy as np
import pytest
import references
from numpy.testing import assert_allclose
from test_exact_score import FOLDS

import dsmjax as dj


def test_any_spectrum_and_noise_draws():
    for row in references.read("general"):
        data = dj.Gaussian([float(c) for c in row.pop("eigenvalues").split()])
        activation, expected = row.pop("activation"), [row.pop("test"), row.pop("train")]
        curve = dj.learning_curve(data, activation, **row)
        assert_allclose([curve.test, curve.train], expected, rtol=1e-8, atol=1e-12)


def test_sample_complexity():
    for row in references.read("sample_complexity"):
        at = {name: row[name] for name in ("t", "psi_p", "lam", "eps")}
        found = dj.sample_complexity(dj.HiddenManifold(row["psi_D"]), "relu", **at)
        assert found.psi_n == pytest.approx(row["psi_n"], rel=1e-11)
        special = {0: dj.Case.AT_ONCE, np.inf: dj.Case.NEVER}
        assert found.case == special.get(row["psi_n"], dj.Case.FINITE)
        assert (found.psi_n_stable > found.psi_n) == (row["crossings"] > 1)


def test_training_time():
    for row in references.read("training_time"):
        data = dj.Gaussian([float(c) for c in row.pop("eigenvalues").split()])
        activation, expected = row.pop("activation"), [row.pop("test"), row.pop("train")]
        curve = dj.training_curve(data, activation, **row)
        assert_allclose([curve.test, curve.train], expected, rtol=1e-9)


def test_training_time_with_noise_draws():
    rows = [row for row in references.read("combined") if row["target"] == "noise"]
    rows = [row for row in rows if row["psi_p"] < np.inf]
    assert any(row["m"] < np.inf and row["tau"] < np.inf for row in rows)
    for row in rows:
        data = dj.Gaussian([float(c) for c in row["eigenvalues"].split()])
        at = {name: row[name] for name in ("t", "psi_n", "psi_p", "lam", "m", "tau")}
        curve = dj.training_curve(data, row["activation"], **at)
        assert_allclose([curve.test, curve.train], [row["test"], row["train"]], 1e-7, 1e-10)


@pytest.mark.parametrize("name", FOLDS)
def test_exact_score(name):
    rows = [row for row in references.read("exact_score") if row["fold"] == name]
    expected = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    result = dj.exact_score(dj.HiddenManifold(expected["psi_D"], FOLDS[name]), t=expected["t"])
    for field, column in ("test", "exact_test"), ("overlap",) * 2, ("free_energy",) * 2:
        assert_allclose(getattr(result, field), expected[column], rtol=0, atol=1e-7)
