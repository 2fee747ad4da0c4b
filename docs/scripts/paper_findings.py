"""Prints the two tables on the paper's findings in docs/searches.md."""

import numpy as np

import dsmjax as dj

FOLDS = {"linear": "identity", "folded": dj.quadratic_fold(0.05)}
BOUNDS = [
    (0.1, "linear", 0.1),
    (0.001, "linear", 0.1),
    (0.001, "linear", 0.005),
    (0.001, "folded", 0.1),
    (0.001, "folded", 0.02),
]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    for t in (0.001, 0.1):
        for name, fold in FOLDS.items():
            data = dj.HiddenManifold(np.array([[0.05], [0.1], [0.2], [0.5]]), fold)
            at = {"t": t, "psi_n": 10, "psi_p": np.geomspace(10, 1000, 2000), "lam": 1e-4}
            score = np.asarray(dj.learning_curve(data, "relu", **at).score)
            falls = (1 - score / np.maximum.accumulate(score, axis=1)).max(1)
            row(t, name, *(f"{fall:.0%}" for fall in falls))
    print()
    for t, name, eps in BOUNDS:
        data = dj.HiddenManifold([0.1, 0.2, 0.4, 0.9], FOLDS[name])
        needed = dj.sample_complexity(data, "relu", t=t, psi_p=1000, lam=1e-4, eps=eps).psi_n
        row(t, name, eps, *(f"{psi_n:.0f}" for psi_n in needed))


if __name__ == "__main__":
    main()
