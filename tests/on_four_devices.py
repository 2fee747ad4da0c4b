"""Run by `test_simulate` in a process of its own, since the number of devices is set at start."""

import contextlib
import json
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import dsmjax as dj
from dsmjax.numerics.linalg import blas
from dsmjax.simulation import jobs

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)
blas.FEWEST_ROWS = 40  # So that the calls back to BLAS are covered too.
at, expected, case = map(json.loads, sys.argv[1:])
devices, key, compiled, used = jax.devices(), jax.random.key(7), jobs._run_seeds, set()


def spy(*arguments):
    results = compiled(*arguments)
    if not isinstance(results[1], jax.core.Tracer):
        used.update(results[1].devices())
    return results


def run(key, lam=at["lam"]):
    return dj.simulate(dj.HiddenManifold(0.5), "relu", key=key, **at | {"lam": lam}).test


def check(call, ran_on, ends_on, context=None):
    used.clear()
    with context or contextlib.nullcontext():
        result = call()
    np.testing.assert_allclose(result, expected, rtol=1e-10)
    assert used == set(ran_on) and result.devices() == set(ends_on), (used, result.devices())


jobs._run_seeds = spy
pair = jax.make_mesh((2,), ("x",), (AxisType.Explicit,), devices=devices[2:])
on_pair = jax.device_put(key, NamedSharding(pair, PartitionSpec()))
if case == "plain":
    check(lambda: run(jax.device_put(key, devices[2])), devices[2:3], devices[2:3])
    check(lambda: run(7), devices[2:3], devices[2:3], jax.default_device(devices[2]))
    check(lambda: run(7), devices[2:], devices[2:], jax.set_mesh(pair))
    check(lambda: run(on_pair), devices[2:], devices[2:])
else:
    check(lambda: run(7), devices[:3], devices[:1])  # One for each seed.
    check(lambda: run(7, jax.device_put(at["lam"], devices[1])), devices[1:2], devices[1:2])
    check(lambda: jax.jit(run)(jax.device_put(key, devices[2])), [], devices[2:3])
    check(lambda: jax.jit(run)(on_pair), [], devices[2:])
    slope = jax.grad(lambda lam: run(7, lam).sum())
    alone = slope(0.1)
    for kind in (AxisType.Explicit, AxisType.Auto):
        square = jax.make_mesh((2, 2), ("x", "y"), (kind, kind))
        check(lambda: jax.jit(run)(7), [], devices, jax.set_mesh(square))
        with jax.set_mesh(square):
            np.testing.assert_allclose(slope(0.1), alone, rtol=1e-10)
