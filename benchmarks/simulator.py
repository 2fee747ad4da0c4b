"""The simulator against the same mathematics in NumPy and SciPy.

Both sides get the same W and samples and cut the series at the same order. The baseline is in
float64 throughout, works on one triangle in blocks that fit the cache, and does not pay for
drawing its random numbers. The simulator has its defaults, so its small terms are in float32.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
from scipy.linalg import cho_factor, cho_solve, get_blas_funcs

import dsmjax as dj
from dsmjax.generation.network import ScoreNetwork
from dsmjax.model.activations.nonlinearity import standardise
from dsmjax.numerics.hermite import hermite_basis
from dsmjax.simulation.draws import draw
from dsmjax.simulation.moments.series import TOLERANCE, choose_cut
from dsmjax.simulation.simulate import simulate

from .harness import isolated, report, timed

PSI_D, PSI_N, LAM, SEEDS = 0.5, 10, 1e-4, 4
_syrk: Any = get_blas_funcs("syrk", dtype=float)
_symm: Any = get_blas_funcs("symm", dtype=float)
_ROWS = 32  # Of a block that stays in the cache.
# Few, to favour the baseline. The column `difference` shows what they leave.
_TANH_NODES, _TANH_TERMS = 6, 7


class Problem(NamedTuple):
    activation: str
    t: float
    order: int
    W: np.ndarray  # Divided by √d.
    x: np.ndarray
    covariance: np.ndarray


def _row_blocks(rows: int) -> Iterator[slice]:
    return (slice(start, min(start + _ROWS, rows)) for start in range(0, rows, _ROWS))


def _gram(rows: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """The lower triangle of scale·rows·rowsᵀ."""
    return _syrk(scale, rows.T, trans=1).T


def _relu_series(centre: np.ndarray, width: np.ndarray, order: int) -> tuple[Any, np.ndarray]:
    """The Hermite series of the standardised ReLU of centre + width·u, and its mean square."""
    mean, gain = (2 * np.pi) ** -0.5, (0.5 - 0.5 / np.pi) ** -0.5
    z = centre / width
    above, bump = scipy.special.ndtr(z), width * mean * np.exp(-0.5 * z * z)
    raw = centre * above + bump
    series = [gain * (raw - mean), gain * width * above]
    for k, polynomial in enumerate(hermite_basis(-z, max(order - 1, 1))[: order - 1], start=2):
        series.append(gain / math.sqrt(k * (k - 1)) * bump * polynomial)
    return series, gain**2 * ((centre - 2 * mean) * raw + width**2 * above + mean**2)


def _tanh_series(
    centre: np.ndarray, width: np.ndarray, order: int, nodes: int = _TANH_NODES
) -> tuple[Any, np.ndarray]:
    u, weights = scipy.special.roots_hermitenorm(nodes)
    weights, gain = weights / weights.sum(), 1 / float(dj.nonlinearity("tanh").std)
    values = np.tanh(centre + u[:, None, None] * width)
    series = np.tensordot(gain * weights * hermite_basis(u, order + 1), values, 1)
    return series, np.tensordot(gain**2 * weights, np.square(values, out=values), 1)


def _train_moments(problem: Problem, p: int) -> tuple[np.ndarray, np.ndarray]:
    W, n, h = problem.W[:p], len(problem.x), -math.expm1(-2 * problem.t)
    norms = np.linalg.norm(W, axis=1, keepdims=True)
    centres, directions = W @ (math.exp(-problem.t) * problem.x.T), W / norms
    expand = _relu_series if problem.activation == "relu" else _tanh_series
    F, diagonal = np.empty((problem.order + 1, p, n)), np.empty(p)
    for rows in _row_blocks(p):
        F[:, rows], squares = expand(centres[rows], math.sqrt(h) * norms[rows], problem.order)
        diagonal[rows] = squares.mean(1)
    cosines, U = _gram(directions), _gram(F[-1], 1 / n)
    for coefficients in F[-2::-1]:
        for rows in _row_blocks(p):
            U[rows, : rows.stop] *= cosines[rows, : rows.stop]
        _syrk(1 / n, coefficients.T, beta=1.0, c=U.T, trans=1, overwrite_c=True)
    np.fill_diagonal(U, diagonal)
    return U, directions * F[1].mean(1, keepdims=True)


def _test_moments(problem: Problem, p: int) -> tuple[np.ndarray, np.ndarray]:
    W, h = problem.W[:p], -math.expm1(-2 * problem.t)
    whitened = W @ np.linalg.cholesky((1 - h) * problem.covariance + h * np.eye(W.shape[1]))
    widths = np.linalg.norm(whitened, axis=1, keepdims=True)
    U = _gram(whitened / widths)
    if problem.activation == "relu":
        series, squares = _relu_series(0 * widths, widths, 2)
    else:
        series, squares = _tanh_series(0 * widths, widths, _TANH_TERMS, 100)
    for rows in _row_blocks(p):
        columns = slice(rows.stop)
        rho = np.clip(U[rows, columns], -1, 1)
        if problem.activation == "relu":
            kernel = np.sqrt(1 - rho * rho) + rho * np.arccos(-rho) - 1
            block = kernel * (widths[rows] / (np.pi - 1) * widths[columns].T)
            block += series[0][rows] * series[0][columns].T
        else:
            block, squared = 0.0, rho * rho
            for odd in series[::-2]:
                block = block * squared + odd[rows] * odd[columns].T
            block *= rho
        U[rows, columns] = block
    np.fill_diagonal(U, squares)
    return U, math.sqrt(h) * W * series[1] / widths


def baseline(problem: Problem, sizes: Sequence[int]) -> np.ndarray:
    """The test and train errors at each size, from one factorisation at the largest."""
    d = problem.W.shape[1]
    (U, V), (test_U, test_V) = _train_moments(problem, sizes[-1]), _test_moments(problem, sizes[-1])
    U[np.diag_indices_from(U)] += LAM
    factor, _ = cho_factor(U.T, overwrite_a=True, check_finite=False)
    errors = []
    for p in sizes:
        B = cho_solve((factor[:p, :p], False), V[:p], check_finite=False)
        product = _symm(1.0, test_U[:p, :p].T, B)
        test = 1 + np.einsum("ij,ij", B, product - 2 * test_V[:p]) / d
        errors.append((test, 1 - np.einsum("ij,ij", B, V[:p] + LAM * B) / d))
    return np.array(errors)


def _problem(activation: str, t: float, d: int, p: int, tolerance: float = TOLERANCE) -> Problem:
    """The first seed's draws."""
    manifold = draw(dj.HiddenManifold(PSI_D), d=d, key=0)
    W = ScoreNetwork.random(activation, d=d, p=p, t=t, key=0).W / math.sqrt(d)
    arrays = W, manifold.samples(PSI_N * d), manifold.covariance
    order = choose_cut(standardise(activation), np.array([t]), d, tolerance).order[0]
    return Problem(activation, t, int(order), *map(np.asarray, arrays))


def _time_simulator(activation: str, t: float, d: int, psi_p: Any, options: dict[str, Any]) -> Any:
    def run() -> np.ndarray:
        at = {"t": t, "psi_n": PSI_N, "psi_p": psi_p, "lam": LAM, "progress": False}
        result = simulate(dj.HiddenManifold(PSI_D), activation, d=d, key=0, **at, **options)
        return np.stack([result.test[0], result.train[0]], axis=-1)

    return timed(run, least=2 if d <= 100 else 1)


def _time_baseline(problem: Problem, sizes: Sequence[int], shared: bool) -> Any:
    groups = [sizes] if shared else [[p] for p in sizes]
    least = 2 if problem.W.shape[1] <= 100 else 1
    return timed(lambda: np.concatenate([baseline(problem, each) for each in groups]), least=least)


def _compare(
    activation: str, t: float, d: int, psi_p: np.ndarray, **options: Any
) -> dict[str, Any]:
    """Each side runs in a process of its own, so that neither meets the other's idle threads."""
    options = {"seeds": SEEDS} | options
    sizes = (psi_p * d).tolist()
    problem = _problem(activation, t, d, sizes[-1], options.get("tolerance", TOLERANCE))
    ours, peak = isolated(_time_simulator, activation, t, d, psi_p, options)
    theirs, _ = isolated(_time_baseline, problem, sizes, False)
    each = ours.best / options["seeds"]
    row = {
        "activation": activation,
        "t": t,
        "order": problem.order,
        "NumPy (s)": theirs.best,
        "dsmjax (s)": each,
        "speed-up": theirs.best / each,
        f"first call, {options['seeds']} seeds (s)": ours.first,
        "difference": np.abs(ours.result / theirs.result - 1).max(),
        "peak (MB)": peak,
    }
    if len(sizes) > 1:
        shared, _ = isolated(_time_baseline, problem, sizes, True)
        row["speed-up if NumPy shares its factor"] = shared.best / each
    return row


def main(quick: bool) -> None:
    d, times = (30, [0.1]) if quick else (100, [0.003, 0.2])
    point, curve = np.array([20]), np.arange(1, 21)
    cases = [(activation, t) for activation in ("relu", "tanh") for t in times]
    where = f"ψn = {PSI_N}, per seed on {jax.default_backend()}"
    report(
        f"Simulator at ψp = 20, d = {d}, {where} (target at d = 100: 2×)",
        [_compare(*case, d, point) for case in cases],
    )
    report(
        f"Simulator at ψp = 1 … 20, d = {d}, {where} (target at d = 100: 10×)",
        [_compare(*case, d, curve) for case in cases],
    )
    if quick:
        return
    for title, size, options in (
        ("dtype float32", d, {"dtype": "float32"}),
        ("the defaults", 300, {"seeds": 1}),
    ):
        report(
            f"Simulator at ψp = 20, d = {size}, with {title}, {where}",
            [_compare("relu", times[-1], size, point, **options)],
        )
