"""The exact score on a (t, ψ_D) grid, against dense NumPy quadrature, tabulated once per t."""

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebpts1

from .harness import isolated, report, timed

POWER = 0.05  # Of the paper's quadratic fold.

# The peer's grids: reach in standard deviations, and steps in units of each integrand's width.
# They are about the coarsest that give E* to 1e-7 on this fold.
REACH, V_STEP, U_STEP, Y_STEP = 6.0, 0.13, 1.0, 0.7
FEWEST_NODES, NODES_PER_DEPTH = 4, 2.5  # Of the table in depth = −log(1 − q).


def fold(u: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - POWER) * u + np.sqrt(POWER / 2) * (u * u - 1)


STEEPEST = np.sqrt(1 - POWER) + np.sqrt(2 * POWER) * 4  # Beyond u = 4 there is little weight.


def spaced(low: float, high: float, step: float) -> tuple[np.ndarray, float]:
    return np.linspace(low, high, int((high - low) / step) + 2, retstep=True)


def bell(x: np.ndarray) -> np.ndarray:
    """√(2π) times the normal density, in place."""
    x *= x
    x *= -0.5
    return np.exp(x, out=x)


class DenseChannel:
    """The replica integrals at one time, by the trapezoid rule, with y in units of √h.

    The grids are sized for each q. A wide prior on u uses one likelihood matrix, kept for all
    q, and a matrix product. A narrow one uses small grids around each V.
    """

    def __init__(self, t: float) -> None:
        self.gain = np.expm1(2 * t) ** -0.5
        self.v, step = spaced(-REACH, REACH, V_STEP)
        self.v_weights = step * bell(self.v.copy()) / np.sqrt(2 * np.pi)
        self.noise_width = min(1 / (self.gain * STEEPEST), 0.1)
        self.u, self.u_step = spaced(-REACH, REACH, U_STEP * self.noise_width / 2**0.5)
        self.signal = self.gain * fold(self.u)
        y, self.y_step = spaced(self.signal.min() - REACH, self.signal.max() + REACH, Y_STEP)
        self.likelihood = bell(y - self.signal[:, None])

    def averages(self, depth: float) -> tuple[float, float]:
        """E[E[w | Y, V]²] and E* at q = 1 − exp(−depth)."""
        centres, spread = np.sqrt(-np.expm1(-depth)) * self.v[:, None], np.exp(-depth / 2)
        ratio = spread * self.gain * STEEPEST
        w, w_step = spaced(-REACH, REACH, U_STEP / np.hypot(1, ratio))
        # An exponential costs about as much as 30 multiply-adds of a matrix product.
        local_cost = 30 * len(w) * 2 * REACH * (1 + ratio) / Y_STEP
        if spread > self.noise_width and 3 * self.likelihood.size < local_cost:
            w, w_step = (self.u - centres) / spread, self.u_step / spread
            signal, likelihood, y_step = self.signal, self.likelihood, self.y_step
        else:
            signal = self.gain * fold(centres + spread * w)
            signal -= signal.min(1, keepdims=True)
            y, y_step = spaced(-REACH, signal.max() + REACH, Y_STEP)
            likelihood = bell(y - signal[..., None])
        prior = bell(w.copy()) * w_step / (2 * np.pi)
        rows = np.stack(np.broadcast_arrays(prior, prior * w, prior * signal), axis=1)
        if likelihood.ndim == 2:
            moments = (rows.reshape(-1, rows.shape[-1]) @ likelihood).reshape(len(rows), 3, -1)
            y = self.signal.min() - REACH + y_step * np.arange(moments.shape[-1])
        else:
            moments = rows @ likelihood
        density = moments[:, 0] + 1e-300
        noise = moments[:, 2] - y * density  # E* = 1 − E[E[Z | Y, V]²]
        terms = moments[:, 1] ** 2 / density, noise**2 / density
        explained, seen = (y_step * self.v_weights @ term.sum(1) for term in terms)
        return explained, 1 - seen

    def exact_test(self, psi_D: np.ndarray) -> np.ndarray:
        """E* at the highest maximum, for every ψ_D, from one interpolated table."""
        deepest = np.log1p((1 + POWER) * self.gain**2 / psi_D.min())
        nodes = deepest * (1 + chebpts1(FEWEST_NODES + int(NODES_PER_DEPTH * deepest))) / 2
        explained, test = (
            Chebyshev.fit(nodes, column, len(nodes) - 1, domain=(0, deepest))
            for column in zip(*map(self.averages, nodes), strict=True)
        )
        # The slope of 2ψ_D·f in the depth is explained − ψ_D·q. Scan f, then polish by Newton.
        scan, slope = np.linspace(0, deepest, 200), explained.deriv()
        heights = explained.integ()(scan) - psi_D[:, None] * (np.expm1(-scan) + scan)
        depth = scan[heights.argmax(1)]
        for _ in range(3):
            ascent = explained(depth) + psi_D * np.expm1(-depth)
            depth -= ascent / (slope(depth) - psi_D * np.exp(-depth))
        return test(depth)


def axes(size: int) -> tuple[np.ndarray, np.ndarray]:
    return np.geomspace(1e-4, 10, size), np.geomspace(0.01, 1, size)


def with_numpy(size: int) -> tuple[np.ndarray, float]:
    times, ratios = axes(size)
    timing = timed(lambda: np.array([DenseChannel(t).exact_test(ratios) for t in times]), 0, 2)
    return timing.result, timing.best


def with_dsmjax(size: int, repeats: int) -> tuple[np.ndarray, float, float]:
    import dsmjax as dj

    times, ratios = axes(size)
    data = dj.HiddenManifold(ratios[None, :], dj.quadratic_fold(POWER))
    timing = timed(lambda: np.asarray(dj.exact_score(data, t=times[:, None]).test), 0, repeats)
    return timing.result, timing.best, timing.compile


def main(quick: bool) -> None:
    size, large = (4, 8) if quick else (30, 100)
    (theirs, their_seconds), their_memory = isolated(with_numpy, size)
    rows = [("NumPy table", size, their_seconds, 0.0, their_memory, "", "")]
    for count, repeats in (size, 3), (large, 1):
        (ours, seconds, compiling), memory = isolated(with_dsmjax, count, repeats)
        if not np.isfinite(ours).all():
            raise RuntimeError(f"{np.isnan(ours).sum()} points of the {count}×{count} grid failed")
        versus = (their_seconds / seconds, abs(ours - theirs).max()) if count == size else ("", "")
        rows.append(("dsmjax", count, seconds, compiling, memory, *versus))
    names = "method", "points a side", "run (s)", "compile (s)", "peak (MB)", "speed-up", "E* gap"
    report(
        "Exact score of the 5% quadratic fold, t from 1e-4 to 10 and ψ_D from 0.01 to 1",
        [dict(zip(names, row, strict=True)) for row in rows],
    )


if __name__ == "__main__":
    main(quick=False)
