"""Draws docs/images/training-time.png, and prints the gaps that docs/training-time.md quotes."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dsmjax as dj
from dsmjax.simulation.spectrum import simulate_spectrum
from dsmjax.study.io.files import save_figure
from dsmjax.study.plots.curves import COLOURS, LABELS

model = dj.HiddenManifold(0.5), "erf"
at = {"t": 0.02, "psi_n": 3.0, "psi_p": 8.0}
sample = {"d": 200, "key": 0, "seeds": 4}
lam, tau = 1e-4, np.geomspace(1e-2, 1e4, 121)

figure = Figure(figsize=(10, 4), layout="constrained")
errors, spectrum = figure.subplots(1, 2)

curve = dj.training_curve(*model, **at, lam=lam, tau=tau)
simulated = dj.simulate(*model, **at, **sample, lam=lam, tau=tau[::10]).mean
for name, colour in zip(("test", "train"), COLOURS, strict=False):
    theory, measured = getattr(curve, name), getattr(simulated, name)
    errors.plot(tau, theory, color=colour, label=LABELS[name])
    errors.plot(tau[::10], measured, "o", color=colour, markersize=4)
    print(f"{name}: the largest gap is {abs(theory[::10] / measured - 1).max():.1%}")
best = dj.best_stopping_time(*model, **at, lam=lam)
errors.axvline(float(best.tau), color="0.6", linestyle=":", label="best stopping time")
errors.set(xscale="log", yscale="log", xlabel=LABELS["tau"], ylabel="error")
errors.legend(frameon=False)

x = np.geomspace(5e-4, 100, 1500)
law = dj.eigenvalue_density(*model, **at, x=x)
eigenvalues = np.ravel(simulate_spectrum(*model, **at, **sample).eigenvalues)
counts, edges = np.histogram(eigenvalues, np.geomspace(x[0], x[-1], 70))
spectrum.stairs(counts / eigenvalues.size / np.diff(np.log(edges)), edges, fill=True, color="0.8")
spectrum.plot(x, x * law.density, color=COLOURS[0], label="density")
atom = f"atom, of weight {law.atom_weight[0]:.2f}"
spectrum.axvline(float(law.atom[0]), color=COLOURS[1], label=atom)
spectrum.set(xscale="log", xlabel="eigenvalue of $U$", ylabel="share per e-fold")
spectrum.legend(frameon=False)

save_figure(figure, Path(__file__).parents[1] / "images" / "training-time.png")
