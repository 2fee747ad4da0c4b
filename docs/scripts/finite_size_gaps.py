"""How far the limit and the finite-size theory are from simulation, on random settings."""

import numpy as np

import dsmjax as dj

RANGES = {
    "psi_D": (0.1, 1),
    "t": (1e-3, 1),
    "psi_n": (1, 20),
    "psi_p": (1, 20),
    "lam": (1e-5, 1e-1),
}


def gaps(activation: str, d: int, seeds: int, settings: int) -> np.ndarray:
    """Relative gaps in the test error: one row for d = ∞, and one for the theory at `d`."""
    rng, rows = np.random.default_rng(0), []
    for key in range(settings):
        at = {name: np.exp(rng.uniform(*np.log(ends))) for name, ends in RANGES.items()}
        at |= {name: round(at[name] * d) / d for name in ("psi_D", "psi_n", "psi_p")}
        data = dj.HiddenManifold(at.pop("psi_D"))
        simulated = dj.simulate(data, activation, d=d, key=key, seeds=seeds, **at).mean.test
        theory = dj.learning_curve(data, activation, d=np.array([np.inf, d]), **at).test
        rows.append(abs(theory / simulated - 1))
    return np.transpose(rows)


if __name__ == "__main__":
    print("| Activation | d | Limit: median | worst | With `d=`: median | worst |")
    print("| --- | --- | --- | --- | --- | --- |")
    for activation, d, seeds, settings in ("relu", 100, 4, 30), ("tanh", 20, 32, 12):
        found = gaps(activation, d, seeds, settings)
        cells = [f"{f(row):.2%}" for row in found for f in (np.median, max)]
        print("|", " | ".join([activation, str(d), *cells]), "|", flush=True)
