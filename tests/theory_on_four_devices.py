"""Run by test_devices.py, in a process that has four CPU devices."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import dsmjax as dj

DATA, RIDGES, TIMES = dj.HiddenManifold(0.3), np.geomspace(1e-6, 1, 8), np.array([[0.01], [0.1]])
SIMULATED = dict(t=0.1, psi_n=2, psi_p=[1, 3], lam=1e-2, seeds=20, sim_d=6, progress=False)


def curve(lam):
    return dj.learning_curve(DATA, "relu", t=TIMES, psi_n=4.0, psi_p=8.0, lam=lam).score


def main(checkpoint):
    expected, last = np.asarray(curve(RIDGES)), jax.devices()[3]
    with jax.default_device(last):
        assert curve(RIDGES).devices() == curve(np.ones(40_000)).devices() == {last}
    assert curve(jax.device_put(RIDGES, last)).devices() == {last}

    mesh = jax.make_mesh((4,), ("points",), axis_types=(AxisType.Explicit,))
    sharded = jax.device_put(RIDGES, NamedSharding(mesh, P("points")))
    for found in (curve(sharded), jax.jit(curve)(sharded)):
        assert found.sharding.spec == P(None, "points")
        assert_allclose(found, expected, rtol=1e-12)
    with jax.set_mesh(mesh):
        assert_allclose(jax.jit(jax.vmap(curve, out_axes=1))(sharded)[..., 0], expected, rtol=1e-12)
        slopes = jax.jit(jax.grad(lambda lam: curve(lam).sum()))(sharded)
        assert_allclose(curve(RIDGES), expected, rtol=1e-12)
    assert_allclose(
        slopes * 2e-3 * RIDGES, (curve(1.001 * RIDGES) - curve(0.999 * RIDGES)).sum(0), 1e-4
    )

    dj.sweep(DATA, "relu", checkpoint=checkpoint, **SIMULATED)


if __name__ == "__main__":
    main(sys.argv[1])
