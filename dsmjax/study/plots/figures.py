"""The paper's figures."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dsmjax.model.activations.nonlinearity import NonlinearityLike, quadratic_fold
from dsmjax.model.checks import check
from dsmjax.model.data.manifold import HiddenManifold
from dsmjax.study.sweep.plan import make_plan
from dsmjax.study.sweep.sweep import sweep

from .curves import COLOURS, curve_layout, plot_curves

_TIMES = [0.001, 0.1]
_FOLD_POWER = 0.05
_SIMULATED_AT: dict[str, Any] = {"t": 0.1, "psi_n": 10}
_SIMULATED_PSI_P = np.geomspace(0.2, 30, 12)


class Choices(NamedTuple):
    """What the paper's text leaves open."""

    lam: float
    psi_D: Sequence[float]
    eps: float
    d: int
    seeds: int


def check_choices(choices: Choices, names: Sequence[str]) -> None:
    """Refuse at once what would stop one of the figures `names`."""
    check(lam=choices.lam, psi_D=choices.psi_D, eps=choices.eps)
    curve_layout({"psi_D": len(choices.psi_D), "psi_p": 1}, "psi_p")
    if "4" in names:
        numbers = _SIMULATED_AT | {"lam": choices.lam, "psi_p": _SIMULATED_PSI_P}
        make_plan(
            HiddenManifold(_middle(choices.psi_D)),
            "relu",
            numbers,
            seeds=choices.seeds,
            sim_d=choices.d,
        )


def _middle(values: Sequence[float]) -> float:
    return sorted(values)[len(values) // 2]


def _panels(title: str, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(1, 2, sharey=sharey))


def _by_time(title: str, result: xr.Dataset, y: Sequence[str], x: str) -> Figure:
    figure, axes = _panels(title)
    for ax, t in zip(axes, _TIMES, strict=True):
        plot_curves(result.sel(t=t), y, x=x, ax=ax).set_yscale("log")
    if legend := axes[0].get_legend():
        figure.legend(handles=legend.legend_handles, loc="outside right center", frameon=False)
        for own in filter(None, map(Axes.get_legend, axes)):
            own.remove()
    return figure


def _against_features(choices: Choices, fold: NonlinearityLike = "identity") -> xr.Dataset:
    at = {"t": _TIMES, "psi_n": 10, "psi_p": np.geomspace(0.1, 1000, 401), "lam": choices.lam}
    return sweep(HiddenManifold(np.array(choices.psi_D), fold), "relu", **at)


def figure_1(choices: Choices) -> Figure:
    title = "Figure 1. Test and train errors: ReLU, linear manifold"
    return _by_time(title, _against_features(choices), ["test", "train", "exact_test"], "psi_p")


def _figure_2(choices: Choices, part: int, title: str) -> Figure:
    """Both parts get the same axes, since they are there to be compared."""
    results = [
        _against_features(choices, fold) for fold in ("identity", quadratic_fold(_FOLD_POWER))
    ]
    figure = _by_time(title, results[part], ["score"], "psi_p")
    for ax, scores in zip(
        figure.axes, xr.concat([r["score"] for r in results], "psi_D"), strict=True
    ):
        ax.set_ylim(float(scores.min()) / 1.2, float(scores.max()) * 1.2)
    return figure


def figure_2a(choices: Choices) -> Figure:
    return _figure_2(choices, 0, "Figure 2(a). Score error: ReLU, linear manifold")


def figure_2b(choices: Choices) -> Figure:
    return _figure_2(
        choices, 1, "Figure 2(b). Score error: ReLU, manifold with a 5% quadratic fold"
    )


def figure_3a(choices: Choices) -> Figure:
    at = {"t": _TIMES, "psi_n": np.geomspace(0.1, 1e5, 601), "psi_p": 1000, "lam": choices.lam}
    result = sweep(HiddenManifold(np.array(choices.psi_D)), "relu", **at)
    title = "Figure 3(a). Score error against samples: ReLU, linear manifold"
    return _by_time(title, result, ["score"], "psi_n")


def figure_3b(choices: Choices) -> Figure:
    data = HiddenManifold(np.linspace(0.02, 1, 50))
    result = sweep(data, "relu", t=_TIMES, psi_p=1000, lam=choices.lam, eps=choices.eps)
    title = r"Figure 3(b). Fewest samples for $h^2 \cdot$ score error $\leq \varepsilon$"
    title += ": ReLU, linear manifold"
    figure = _by_time(title, result, ["psi_n"], "psi_D")
    for ax in figure.axes:
        ax.set(yscale="linear", ylim=(0, None), xlim=(0, 1))
    return figure


def figure_4(choices: Choices) -> Figure:
    title = f"Figure 4. Theory and {choices.seeds} simulations at $d$ = {choices.d}: ReLU"
    figure, axes = _panels(title, sharey=True)
    at = _SIMULATED_AT | {"lam": choices.lam}
    dense = np.geomspace(_SIMULATED_PSI_P[0], _SIMULATED_PSI_P[-1], 200)
    folds = {"linear": "identity", "5% quadratic fold": quadratic_fold(_FOLD_POWER)}
    for ax, (name, fold) in zip(axes, folds.items(), strict=True):
        data = HiddenManifold(_middle(choices.psi_D), fold)
        run = functools.partial(sweep, data, "relu", outputs=["test", "train"], **at)
        points = run(psi_p=_SIMULATED_PSI_P, seeds=choices.seeds, sim_d=choices.d).drop_vars(
            ["test", "train"]
        )
        legend = [
            Line2D([], [], color=COLOURS[0], label=r"test, $d = \infty$"),
            Line2D([], [], color=COLOURS[1], linestyle="--", label=r"train, $d = \infty$"),
            Line2D([], [], color=COLOURS[0], marker="o", ms=4, ls="", label="test, simulated"),
            Line2D([], [], color=COLOURS[1], marker="s", ms=4, ls="", label="train, simulated"),
        ]
        if not data.is_folded:
            finite = run(psi_p=dense, d=choices.d)
            for error, colour in zip(("test", "train"), COLOURS, strict=False):
                ax.plot(dense, finite[error], color=colour, linestyle=":")
            legend.append(
                Line2D([], [], color="0.3", linestyle=":", label=f"theory at $d$ = {choices.d}")
            )
        plot_curves(points, ax=ax)
        plot_curves(run(psi_p=dense), ax=ax)
        ax.set_title(f"{name}:  {ax.get_title()}", fontsize="medium")
        ax.legend(handles=legend, frameon=False, fontsize="small")
    note = "The gaps to the limit come from finite size, whose theory needs a linear manifold."
    figure.supxlabel(note, fontsize="small")
    return figure


FIGURES: dict[str, Callable[[Choices], Figure]] = {
    "1": figure_1,
    "2a": figure_2a,
    "2b": figure_2b,
    "3a": figure_3a,
    "3b": figure_3b,
    "4": figure_4,
}
