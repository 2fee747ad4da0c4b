"""The theory runs where the caller's points are, in work that suits the job."""

import os
import subprocess
import sys

import numpy as np
import pytest
import theory_on_four_devices as script

import dsmjax as dj
from dsmjax.execution import compiled, tuning
from dsmjax.execution.jobs import Job


def test_four_devices_are_respected_and_their_checkpoint_resumes_on_one(tmp_path, monkeypatch):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, script.__file__, tmp_path], env=os.environ | flags, check=True)
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("finished work was done again"))
    resumed = dj.sweep(script.DATA, "relu", checkpoint=tmp_path, **script.SIMULATED)
    assert np.unique(resumed.sim_test).size == 40


def test_an_accelerator_pads_a_small_sweep_only_a_little(monkeypatch):
    at = dict(t=0.1, psi_n=4, psi_p=[2, 9], lam=1e-3, outputs=["test"])
    expected, widths, run = dj.sweep(script.DATA, "relu", **at), [], compiled._on_columns
    monkeypatch.setattr(tuning, "is_on_cpu", lambda: False)
    monkeypatch.setattr(compiled, "_on_columns", lambda *x: widths.append(x[2].shape[1]) or run(*x))
    np.testing.assert_allclose(dj.sweep(script.DATA, "relu", **at).test, expected.test, rtol=1e-13)
    assert widths == [8]
