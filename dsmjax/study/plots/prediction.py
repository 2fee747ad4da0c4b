"""The figure for a result of `predict`."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dsmjax.study.predict import describe_gap, describe_setting

from .curves import COLOURS, LABELS

_FIT, _TRAIN, _RIDGE, _STOP = COLOURS[:4]
_COUNTED = {"n": "samples", "p": "features"}


def plot_prediction(result: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Draw the errors, the best λ and the best stopping time against samples and features.

    Args:
        result: from `predict`, or from `load` of a saved one.
        figure: an empty figure to draw on. By default a new one, from pyplot.
    """
    if not isinstance(result, xr.Dataset) or "varied" not in result.dims:
        raise ValueError("plot_prediction needs the result of predict; for others use plot_curves")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set(size_inches=(10, 10), layout_engine="constrained")
    grid = figure.subplots(4, 2, sharex="col", sharey="row", height_ratios=[2, 2, 1, 1])
    for column, (varied, fixed) in zip(grid.T, ("np", "pn"), strict=True):
        _draw_column(list(column), result.sel(varied=varied), varied, fixed)
    labels = "denoising error", "score error, relative to the\nGaussian with this covariance"
    labels += r"best $\lambda$", "best stopping\n" r"time $\tau$"
    for row, label in zip(grid, labels, strict=True):
        highest = max(ax.dataLim.y1 for ax in row)  # −∞ if, say, it is always best never to stop.
        row[0].set(ylabel=label, yscale="log" if highest > 0 else "linear")
        if np.isinf(highest):
            row[0].set_yticks([])
    _add_legends(grid, is_simulated="gap" in result)
    title = f"{describe_setting(result)}\n{describe_gap(result)}"
    figure.suptitle(title, fontsize="medium", parse_math=False, usetex=False)
    return figure


def _draw_column(axes: list[Axes], curve: xr.Dataset, varied: str, fixed: str) -> None:
    errors, score, ridge, stop = axes
    x, d = curve[varied].values, int(curve.attrs["rows_shape"][1])
    drawn = (errors, "train", _TRAIN), (errors, "test", _FIT), (score, "score", _FIT)
    for ax, name, colour in drawn:
        ax.plot(x, curve[name], color=colour)
        ax.plot(x, curve[f"{name}_limit"], "--", color=colour)
        if "gap" in curve:
            mean, error = (curve[f"sim_{name}_{part}"] for part in ("mean", "stderr"))
            ax.errorbar(x, mean, error, fmt="o", color=colour, markersize=4, capsize=2)
    score.plot(x, curve["best_lam_score"], color=_RIDGE)
    score.plot(x, curve["best_tau_score"], "--", color=_STOP)
    ridge.plot(x, curve["best_lam"], color=_RIDGE)
    stop.plot(x, curve["best_tau"], "--", color=_STOP)

    # What a logarithmic axis cannot show is marked on its edge.
    _mark_edge(
        stop, x[np.isinf(curve["best_tau"].values)], "^", _STOP, r"never stop: $\tau = \infty$"
    )
    if "gap" in curve:
        beaten = x[curve["sim_score_mean"].values <= 0]
        _mark_edge(score, beaten, "v", _FIT, "simulated score below 0")

    for ax in axes:
        ax.axvline(curve.attrs[f"fixed_{varied}"], color="0.85", linewidth=1, zorder=0)
    stop.set(xscale="log", xlabel=f"{_COUNTED[varied]} ${varied}$")
    per_dimension = (lambda count: count / d, lambda ratio: ratio * d)  # pyright: ignore[reportOperatorIssue]
    ratios = errors.secondary_xaxis("top", functions=per_dimension)
    ratios.set_xlabel(LABELS[f"psi_{varied}"])
    errors.set_title(f"With {curve.attrs[f'fixed_{fixed}']:,} {_COUNTED[fixed]}")


def _mark_edge(ax: Axes, x: np.ndarray, marker: str, colour: str, label: str) -> None:
    if x.size:
        height, edge = np.full(x.size, 0.95 if marker == "^" else 0.03), ax.get_xaxis_transform()
        ax.plot(x, height, marker, color=colour, markersize=4, label=label, transform=edge)


def _add_legends(grid: np.ndarray, is_simulated: bool) -> None:
    """One legend below the panels: colours say which error, and styles say by what method."""
    colours = {
        "test or score": _FIT,
        "train": _TRAIN,
        r"at the best $\lambda$": _RIDGE,
        "at the best stopping time": _STOP,
    }
    handles = [Line2D([], [], color=x, linewidth=5, label=name) for name, x in colours.items()]
    handles.append(Line2D([], [], color="0.3", label="finite-size theory"))
    handles.append(Line2D([], [], color="0.3", linestyle="--", label=r"limit $d \to \infty$"))
    if is_simulated:
        label = "simulation on the real rows"
        handles.append(Line2D([], [], color="0.3", marker="o", linestyle="none", label=label))
    marks = {line.get_label(): line for ax in grid.flat for line in ax.lines}
    handles += [line for label, line in marks.items() if not label.startswith("_")]
    grid[0, 0].figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
