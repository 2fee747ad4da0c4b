import math

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal
from support import SUPPORTED, compilations, log_uniform

import dsmjax as dj

AT = dict(t=0.05, psi_n=4.0, psi_p=7.0, lam=1e-3)


def theory_rows():
    """The reference rows, as (data, activation, columns) for each activation and fold."""
    groups = {}
    for row in references.read("theory"):
        groups.setdefault((row.pop("activation"), row["fold_power"]), []).append(row)
    for (activation, power), rows in groups.items():
        # Repeated to one length, so that all groups share a compilation.
        ref = {name: np.resize([row[name] for row in rows], 32) for name in rows[0]}
        assert len(rows) <= 32
        fold = dj.quadratic_fold(power) if power else "identity"
        yield dj.HiddenManifold(ref["psi_D"], fold), activation, ref


def test_errors_meet_the_reference():
    for data, activation, ref in theory_rows():
        curve = dj.learning_curve(
            data, activation, **{name: ref[name] for name in AT}, score=not data.is_folded
        )
        assert_allclose(curve.test, ref["test"], rtol=1e-10, atol=1e-13)
        assert_allclose(curve.train, ref["train"], rtol=1e-10, atol=1e-13)
        if not data.is_folded:
            assert_allclose(curve.exact_test, ref["gaussian_exact_test"], rtol=1e-12)


def test_zeta_and_K_meet_the_reference():
    for data, activation, ref in theory_rows():
        solution = dj.solve(data, activation, **{name: ref[name] for name in AT})
        zeta = np.stack([ref[f"zeta{k}"] for k in (1, 2, 3, 4)], -1)
        assert_allclose(solution.zeta, zeta, rtol=1e-8)
        for name in ("K", "dK_dq", "dK_dz"):
            assert_allclose(getattr(solution, name), ref[name], rtol=1e-8)
        for name in ("test", "train"):
            assert_allclose(getattr(solution, name), ref[name], rtol=1e-10, atol=1e-12)


def test_the_papers_residual_vanishes_at_the_reference_root_and_only_there():
    for data, activation, ref in theory_rows():
        solution = dj.solve(data, activation, **{name: ref[name] for name in AT})
        zeta, at = np.stack([ref[f"zeta{k}"] for k in (1, 2, 3, 4)], -1), solution.parameters
        size = np.stack([at.a2, 1 + zeta[:, 2], at.psi_p, np.ones(32)], -1)  # Of the largest term.
        for residual in (solution.residual, dj.paper.residual(zeta, 0, -ref["lam"], at)):
            assert (abs(residual) < 1e-11 * size * (1 + size[:, 1:2] / at.psi_p[:, None])).all()
        assert (abs(dj.paper.residual(1.01 * zeta, 0, -ref["lam"], at) / size).max(1) > 1e-4).all()
        assert_allclose(dj.paper.K(zeta, 0, -ref["lam"], at), ref["K"], rtol=1e-10)


def test_the_papers_derivatives_follow_from_its_own_equations():
    solution = dj.solve(dj.HiddenManifold(0.3, dj.quadratic_fold(0.2)), "relu", **AT)
    at = solution.zeta, 0.0, -AT["lam"], solution.parameters
    by_zeta, *by_tilt = jax.jacfwd(dj.paper.residual, (0, 1, 2))(*at)
    K_by_zeta, *K_by_tilt = jax.grad(dj.paper.K, (0, 1, 2))(*at)
    slopes = np.array(K_by_tilt) - K_by_zeta @ np.linalg.solve(by_zeta, np.transpose(by_tilt))
    assert_allclose([solution.dK_dq, solution.dK_dz], slopes, rtol=1e-9)


@pytest.mark.parametrize("power", [0.0, 0.3])
def test_zeta_solves_the_four_equations_of_the_paper(power):
    p = log_uniform(1, 32)
    psi_D, psi_n, psi_p, nu2 = p.pop("psi_D"), p["psi_n"], p["psi_p"], 1 - power
    solution = dj.solve(dj.HiddenManifold(psi_D, dj.quadratic_fold(power)), "relu", **p)
    z1, z2, z3, z4 = np.asarray(solution.zeta).T
    mu2, a2, h = float(oracle.relu_kernel()[0]), np.exp(-2 * p["t"]), -np.expm1(-2 * p["t"])
    v2, s2 = np.array([oracle.variances(oracle.relu_kernel(), t) for t in p["t"]], float).T
    chi = 1 + a2 * mu2 * z1 + v2 * z2
    k1, k2, k3 = a2 * mu2 / chi, h * mu2, s2 + v2 / chi + p["lam"]
    omega = k3 * (1 + z3) / psi_p
    for terms in (
        [psi_n * k1**2 * z1, psi_D * z4 * (k2 + omega) / nu2, -k1],
        [(1 + z3) / psi_p, -k3 * (1 + z3) ** 2 * psi_D * z4 / (nu2 * k1 * psi_p**2), -z3],
        [k1 * psi_n * z1, k2 * psi_D * z4 / (nu2 * k1), k3 * psi_n * z2, -psi_p],
        [psi_D * z4 / (1 + z4), psi_D * z4 * (power + (k2 + omega) / k1) / nu2, -np.ones(32)],
    ):
        assert (abs(sum(terms)) < 1e-12 * sum(map(abs, terms))).all()


def on_ridges(p):
    which = np.arange(len(p["t"])) % 4
    psi_p = np.choose(which, [p["psi_n"], 1.0, p["psi_D"], p["psi_p"]])
    return p | {"psi_p": psi_p, "psi_D": np.where(which == 3, 1.0, p["psi_D"])}


@pytest.mark.parametrize(
    ("activation", "fold"),
    [("relu", "identity"), ("identity", "identity"), ("abs", "identity"), ("tanh", "abs")],
)
def test_no_point_of_the_supported_range_fails(activation, fold):
    plain = log_uniform(2, 10**6)
    for p in (plain, on_ridges(plain)):
        p = dict(p)
        curve = dj.learning_curve(
            dj.HiddenManifold(p.pop("psi_D"), fold), activation, **p, score=False
        )
        assert curve.ok.all(), curve.why()
        assert (curve.train > 0).all() and (curve.train <= 1 + 1e-12).all()
        assert (curve.test >= curve.train * (1 - 1e-9)).all()


@pytest.mark.parametrize("activation", ["relu", "identity", "sign"])
def test_ridges_and_far_outside_the_range_are_right_or_flagged(activation):
    wide = {name: (low / 1e6, high * 1e6) for name, (low, high) in SUPPORTED.items()}
    wide |= {"psi_D": (1e-9, 1), "t": (1e-12, 30)}
    ridges, outside = on_ridges(log_uniform(3, 16)), log_uniform(4, 16, wide)
    p = {name: np.append(ridges[name], outside[name]) for name in ridges}
    psi_D = p.pop("psi_D")
    curve = dj.learning_curve(dj.HiddenManifold(psi_D), activation, **p)
    assert curve.ok[:16].all() and curve.ok[16:].sum() >= 12
    assert np.isnan(curve.test[~curve.ok]).all()
    kernel = getattr(oracle, f"{activation}_kernel")()
    for i in np.flatnonzero(curve.ok):
        test, train, _ = oracle.errors(oracle.manifold(psi_D[i]), kernel, **{n: p[n][i] for n in p})
        found = [curve.test[i], curve.train[i]]
        assert_allclose(found, [float(test), float(train)], rtol=1e-10 if i < 16 else 1e-7)


def test_extreme_numbers_give_the_limit_or_are_flagged():
    sizes = 10.0 ** np.array([-300, -140, -31, -29, -20, 20, 29, 31, 140, 300])
    data, usual = dj.HiddenManifold(0.3), dict(t=0.1, psi_n=4.0, psi_p=8.0, lam=1e-3)
    for name in ("psi_n", "psi_p", "lam"):
        curve = dj.learning_curve(data, "relu", **usual | {name: sizes})
        assert curve.ok[3:7].all() and np.isnan(curve.test[~curve.ok]).all()
        for i in np.flatnonzero(curve.ok):
            at = usual | {name: sizes[i].clip(1e-18, 1e18)}
            limit = oracle.errors(oracle.manifold(0.3), oracle.relu_kernel(), **at)[0]
            assert_allclose(curve.test[i], float(limit), rtol=1e-10)
    pole = dj.learning_curve(data, "relu", **usual | {"psi_p": [4.0, 8.0], "lam": 0}, m=[1, 2])
    assert not pole.ok.any()


@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_limits_of_no_ridge_and_infinite_samples(activation):
    psi_p, kernel = (
        np.resize([0.3, 0.5, 1.0, 4.0, 20.0], 32),
        getattr(oracle, f"{activation}_kernel")(),
    )
    for psi_n in (4.0, math.inf):
        p = dict(t=np.full(32, 0.05), psi_n=np.full(32, psi_n), psi_p=psi_p, lam=np.zeros(32))
        curve = dj.learning_curve(dj.HiddenManifold(np.full(32, 0.3)), activation, **p)
        for i in range(5):
            at = dict(t=0.05, psi_n=min(psi_n, 1e30), psi_p=psi_p[i], lam=1e-30)
            expected = oracle.errors(oracle.manifold(0.3), kernel, **at)
            found = curve.test[i], curve.train[i], curve.score[i]
            assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-13)


def test_an_even_activation_learns_nothing():
    curve = dj.learning_curve(dj.HiddenManifold(0.3), "abs", **AT)
    assert_allclose([curve.test, curve.train], 1, rtol=1e-14)


def test_an_even_fold_looks_isotropic():
    folded = dj.learning_curve(dj.HiddenManifold(0.3, "abs"), "relu", **AT, score=False)
    assert_allclose(folded.test, dj.learning_curve(dj.Gaussian(), "relu", **AT).test, rtol=1e-13)


def test_raw_scale_only_rescales_the_ridge():
    data, variance = dj.HiddenManifold(0.3), (1 - 1 / np.pi) / 2
    raw = dj.learning_curve(data, dj.nonlinearity("relu", raw_scale=True), **AT)
    scaled = dj.learning_curve(data, "relu", **AT | {"lam": AT["lam"] / variance})
    assert_allclose(
        [raw.test, raw.train, raw.bias], [scaled.test, scaled.train, scaled.bias], 1e-12
    )


def test_numbers_broadcast_and_agree_with_single_points():
    psi_D, t, psi_p = np.array([0.2, 0.7])[:, None, None], np.array([[0.01], [0.1], [1]]), [1, 9]
    curve = dj.learning_curve(dj.HiddenManifold(psi_D), "relu", **AT | {"t": t, "psi_p": psi_p})
    assert curve.test.shape == curve.exact_test.shape == curve.ok.shape == (2, 3, 2)
    single = dj.learning_curve(dj.HiddenManifold(0.7), "relu", **AT | {"t": 1, "psi_p": 9})
    assert_allclose(curve.score[1, 2, 1], single.score, rtol=1e-12)


def test_no_points_give_an_empty_result():
    assert dj.learning_curve(dj.Gaussian(), "relu", **AT | {"t": []}).test.shape == (0,)


def test_a_repeated_call_compiles_nothing():
    def call(x):
        for activation in ("relu", "tanh", jax.nn.silu, lambda u: jnp.tanh(u) + u**2):
            dj.learning_curve(dj.HiddenManifold(x / 10), activation, **AT | {"psi_p": x})

    call(1.0)
    with compilations() as compiled:
        for x in (2, 3.0, np.float32(4)):
            call(x)
    assert not compiled


def test_a_new_shape_does_not_compile_the_solver_again():
    dj.learning_curve(dj.HiddenManifold(0.3), "relu", **AT | {"psi_p": [1, 2]})
    with compilations() as compiled:
        dj.learning_curve(dj.HiddenManifold([[0.3], [1]]), "abs", **AT | {"t": [0.1, 0.2, 1]})
        dj.learning_curve(dj.HiddenManifold(0.3), "relu", **AT | {"lam": np.ones(20_000)})
    assert {event["fun_name"] for event in compiled} <= {"jit(_trimmed)"}


@pytest.mark.parametrize("shape", [(3, 83), (31, 256), (5, 4001)])
def test_a_plain_call_equals_the_jitted_one(shape):
    at = {name: x.reshape(shape) for name, x in log_uniform(5, np.prod(shape)).items()}
    at |= {"t": at["t"][:, :1], "lam": at["lam"][0]}

    def call(at):
        return dj.solve(dj.HiddenManifold(at["psi_D"]), "relu", **{name: at[name] for name in AT})

    plain, jitted = call(at), jax.jit(call)(at)
    assert isinstance(plain.zeta, jax.Array) and plain.ok.all()
    assert_allclose(plain.zeta, jitted.zeta, rtol=1e-11)


def test_nested_vmaps_equal_broadcasting():
    slopes, times = np.array([0.0, 0.3]), np.array([0.01, 0.1, 1.0])
    ridges, features = np.geomspace(1e-6, 1, 90), np.array([[0.5, 2.0, 9.0, 30.0]])

    def call(slope, t, lam):
        at = AT | {"t": t, "lam": lam, "psi_p": features}
        return dj.learning_curve(dj.HiddenManifold(0.4), dj.leaky_relu(slope), **at).score

    nested = call
    for axes in [(None, None, 0), (None, 0, None), (0, None, None)]:
        nested = jax.vmap(nested, axes)
    expected = [call(s, times[:, None, None, None], ridges[:, None, None]) for s in slopes]
    assert_allclose(nested(slopes, times, ridges), expected, rtol=1e-11)


def test_one_point_equals_a_list_on_every_panel_and_edge_of_the_kernel():
    edges = -np.log1p(-(0.25 ** np.arange(1, 12))) / 2
    times = np.concatenate(
        [edges, np.nextafter(edges, 0), np.nextafter(edges, 1), 1.7 * edges, [9]]
    )
    call = lambda t: dj.learning_curve(dj.Gaussian(), "relu", **AT | {"t": t}).test  # noqa: E731
    assert_allclose([call(t) for t in times], call(times), rtol=1e-12)


def test_a_folded_score_comes_from_the_replica_formula_unless_it_is_declined():
    data, at = dj.HiddenManifold(0.5, dj.quadratic_fold(0.05)), AT | {"t": 0.1}
    curve, bare = (dj.learning_curve(data, "relu", **at, score=x) for x in (True, False))
    assert bare.score is bare.exact_test is curve.bias is None and bare.test == curve.test
    with pytest.raises(ValueError, match="score=False"):
        dj.learning_curve(data, "relu", **at | {"t": np.linspace(1, 2, 20_000)})
    rows = references.read("exact_score")
    (expected,) = (row["exact_test"] for row in rows if (row["psi_D"], row["t"]) == (0.5, 0.1))
    assert_allclose(curve.exact_test, expected, atol=1e-7)
    assert_allclose(curve.score, (curve.test - expected) / -np.expm1(-0.2), atol=1e-6)


@pytest.mark.slow
def test_a_folded_result_leaves_vmap_whole():
    def curve(psi_D):
        data = dj.HiddenManifold(psi_D, dj.quadratic_fold(0.05))
        return dj.learning_curve(data, "relu", **AT | {"t": 0.1})

    assert_allclose(jax.vmap(curve)(jnp.array([0.1, 0.5])).score[1], curve(0.5).score, rtol=1e-7)


def test_a_result_prints_its_values_and_failures():
    curve = jax.jit(lambda t: dj.learning_curve(dj.Gaussian(), "relu", **AT | {"t": t}))(
        jnp.array([0.1, -1.0])
    )
    assert_array_equal(curve.status, [dj.Status.OK, dj.Status.BAD_INPUT])
    assert f"{curve.test[0]:.6g} nan" in repr(curve) and "1 of 2 points failed" in repr(curve)
