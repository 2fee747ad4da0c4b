"""Draw docs/images/generation.png, and print the table in docs/generation.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import dsmjax as dj
from dsmjax.generation.grids import time_grid
from dsmjax.generation.measures import copied_share, covariance_error, manifold_distance
from dsmjax.generation.network import ScoreNetwork
from dsmjax.generation.sampler import generate
from dsmjax.generation.scores import NetworkScore
from dsmjax.simulation.draws import draw

d, p, lam = 24, 720, 1e-4
manifold = draw(dj.HiddenManifold(0.5), d=d, key=0)
leading_axes = np.linalg.eigh(manifold.covariance)[1][:, [-1, -2]]
untrained = [
    ScoreNetwork.random("relu", d=d, p=p, t=t, key=0, seed=seed)
    for seed, t in enumerate(time_grid(40, start=3.0, end=0.005))
]


def measures(samples: np.ndarray, training: np.ndarray) -> str:
    error = covariance_error(samples, manifold.covariance)
    distance = np.median(manifold_distance(samples, manifold))
    copies = copied_share(samples, training)
    return f"copies {copies:.0%}, covariance error {error:.2f}\ndistance {distance:.3f}"


figure, panels = plt.subplots(
    1, 4, figsize=(13, 3.9), sharex=True, sharey=True, layout="constrained"
)
for panel, n in zip(panels, (6, 24, 240, 2400), strict=True):
    training = manifold.samples(n)
    score = NetworkScore([network.fit(training, lam=lam, tolerance=1e-3) for network in untrained])
    samples = generate(score, 1000, key=1)
    sizes = f"n = {n}: ψn = {n / d:g} {'<' if n < p else '>'} ψp = {p / d:g}"
    print(sizes, measures(samples, training).replace("\n", ", "), flush=True)
    panel.scatter(*(samples @ leading_axes).T, s=7, alpha=0.4, lw=0, label="generated")
    shown = (training[:240] @ leading_axes).T
    size = 60 if n < 100 else 12
    panel.scatter(*shown, s=size, fc="none", ec="C3", lw=0.7, label="training (at most 240)")
    panel.set_title(f"{sizes}\n{measures(samples, training)}", fontsize=10)
    panel.set_xlabel("first principal axis")
print("true samples:", measures(manifold.held_out(1000), training).replace("\n", ", "))
panels[0].set_ylabel("second principal axis")
panels[0].legend(loc="lower left", fontsize=8)
figure.savefig(Path(__file__).parents[1] / "images" / "generation.png", dpi=100)
