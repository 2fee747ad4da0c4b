import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsmjax as dj

AT = dict(t=0.05, psi_n=4.0, psi_p=7.0, lam=1e-3)
DATA = dj.HiddenManifold(0.3)


def curve(data=DATA, activation="relu", **changed):
    return lambda: dj.learning_curve(data, activation, **AT | changed)


def sweep(data=DATA, **changed):
    return lambda: dj.sweep(data, "relu", **AT | changed)


HUGE = np.geomspace(1, 2, 10**4)
CASES = [
    (curve(psi_n=-1), r"psi_n must be in \(0, inf\], got -1"),
    (curve(t=[0.1, 0.0]), r"t must be in \(0, inf\), got 0.0 at index 1"),
    (curve(lam=np.nan), r"lam must be in \[0, inf\), got nan"),
    (curve(lam=None), "lam must be real numbers"),
    (curve(m=0.5), r"m must be in \[1, inf\]"),
    (curve(psi_p="many"), "psi_p must be real numbers"),
    (curve(psi_p=1 + 1j), "psi_p must be real numbers"),
    (curve(t=[0.1, 0.2], psi_p=[1, 2, 3]), r"do not broadcast: t \(2,\), psi_p \(3,\)"),
    (curve(t=HUGE[:, None, None], psi_n=HUGE[:, None], psi_p=HUGE), "GB of memory"),
    (curve(data=0.3), "data must be a HiddenManifold"),
    (curve(activation="rleu"), "unknown nonlinearity 'rleu'; choose from relu"),
    (curve(activation=3), "a name or a JAX function"),
    (curve(activation=lambda x: 0 * x + 2), "constant"),
    (curve(activation=lambda x: 1.0), "constant"),
    (curve(activation=jnp.log), "must be finite"),
    (curve(activation=np.tanh), "not an elementwise JAX function"),
    (curve(activation=lambda x: x - x.mean()), "not elementwise"),
    (curve(dj.HiddenManifold(0.3, "tanh"), d=100), "d must be inf on a folded manifold"),
    (curve(activation=dj.leaky_relu), "is a family"),
    (lambda: dj.Gaussian.subspace([0.2, 0.5]), "psi_D must be one number"),
    (lambda: dj.save(curve()(), "a.nc"), "save takes the Dataset"),
    (lambda: dj.HiddenManifold(1.2), r"psi_D must be in \(0, 1\], got 1.2"),
    (lambda: dj.Gaussian.power_law(1, 10**12), "GB of memory"),
    (curve(t=np.ma.masked_equal([0.1, 9.0], 9)), "t has a masked value at index 1"),
    (lambda: dj.quadratic_fold(2), r"power must be in \[0, 1\]"),
    (lambda: dj.hermite([1, 0, 0]), "constant"),
    (lambda: dj.nonlinearity("leaky_relu(x)"), "cannot read the numbers"),
    (sweep(t=HUGE, psi_n=HUGE, psi_p=HUGE), "a grid of 1,000,000,000,000 points needs about"),
    (sweep(t=[[0.1]]), "t must be a number or a non-empty list"),
    (sweep(t=[]), "t must be a number or a non-empty list"),
    (sweep(dj.Gaussian(), psi_D=0.3), "psi_D needs a HiddenManifold"),
    (sweep(eps=0.1), "either psi_n"),
    (sweep(tau=1, psi_n=None, eps=2), "tau cannot be combined with eps"),
    (sweep(outputs=["loss"]), "outputs of this sweep must be among test"),
    (sweep(seeds=4), "seeds needs sim_d"),
    (sweep(seeds=4, sim_d=10**6), "GB of memory"),
    (lambda: jax.jit(lambda t: sweep(t=t)())(0.1), "sweep cannot run under jit"),
]


@pytest.mark.parametrize(("call", "message"), CASES)
def test_bad_input_gets_one_line_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message) as raised:
        call()
    assert "\n" not in str(raised.value)


def test_a_call_without_float64_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="needs float64"):
        curve()()


@pytest.mark.parametrize("imports", ["jax, dsmjax", "dsmjax, jax"])
def test_importing_turns_on_float64_and_loads_nothing_heavy(imports, monkeypatch):
    monkeypatch.delenv("JAX_ENABLE_X64", raising=False)
    script = (
        f"import sys, {imports}; assert jax.numpy.ones(1).dtype == 'float64';"
        "dsmjax.learning_curve, dsmjax.simulate;"
        "assert not {'xarray', 'matplotlib', 'optax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
