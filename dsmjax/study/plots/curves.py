"""Curves and phase diagrams, from a sweep or from any result."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from dsmjax.results import AbstractResult

# Okabe and Ito's palette, whose colours stay distinct under every kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
SYMBOLS = {
    "t": "$t$",
    "psi_D": r"$\psi_D$",
    "psi_n": r"$\psi_n$",
    "psi_p": r"$\psi_p$",
    "lam": r"$\lambda$",
    "m": "$m$",
    "d": "$d$",
    "tau": r"$\tau$",
    "eps": r"$\varepsilon$",
}
LABELS = SYMBOLS | {
    "psi_D": r"manifold dimension $\psi_D = D/d$",
    "psi_n": r"samples $\psi_n = n/d$",
    "psi_p": r"features $\psi_p = p/d$",
    "t": "diffusion time $t$",
    "lam": r"ridge $\lambda$",
    "m": "noise draws per sample $m$",
    "tau": r"training time $\tau$",
    "test": "test error",
    "train": "train error",
    "score": "score error",
    "exact_test": "exact score's test error",
    "bias": "squared bias",
    "psi_n_stable": r"$\psi_n$ past the last crossing",
}
_STYLES, _MARKERS = ("-", "--", ":", "-."), "os^D"
_MOST_CURVES = 24


def plot_curves(
    result: xr.Dataset | AbstractResult,
    y: str | Sequence[str] | None = None,
    *,
    x: str | ArrayLike | None = None,
    ax: Axes | None = None,
    **axes: ArrayLike,
) -> Axes:
    """Draw lines for the theory, and points with standard errors for any simulation.

    Args:
        result: a sweep, or the result of a function such as `learning_curve` or `simulate`.
        y: the variables to draw. By default the test and train errors, or the sample complexity.
        x: the dimension along which to draw them, by default the longest. Each combination of
            the others gets a colour.
        ax: where to draw, by default on a new figure.
        axes: for a result that is not a sweep, its axes in order, as in `psi_p=values`.
    """
    if not (x is None or isinstance(x, str)):  # The axis of `eigenvalue_density` has that name.
        axes, x = axes | {"x": x}, "x"
    dataset = _as_dataset(result, axes)
    names = _variables(dataset, y)
    x, others = curve_layout({str(d): n for d, n in dataset.sizes.items() if d != "seed"}, x)
    dataset = dataset.sortby(x)
    ax = ax or _new_axes()
    picks = [
        dict(zip(others, pick, strict=True))
        for pick in itertools.product(*(range(dataset.sizes[name]) for name in others))
    ]
    colours, by_variable = _colours(max(len(picks), len(names))), len(picks) == 1
    legend = []
    for i, pick in enumerate(picks):
        curve = dataset.isel(pick)
        for j, name in enumerate(names):
            _draw(ax, curve, x, name, colours[j if by_variable else i], j)
        if not by_variable:
            label = ", ".join(_setting(name, curve[name].item()) for name in others)
            legend.append(Line2D([], [], color=colours[i], label=label))
    for j, name in enumerate(names if len(names) > 1 else []):
        style = {"linestyle": _STYLES[j % 4] if name in dataset else "none"}
        style["marker"] = _MARKERS[j % 4] if f"sim_{name}_mean" in dataset else "none"
        colour = colours[j] if by_variable else "0.3"
        legend.append(Line2D([], [], color=colour, markersize=4, label=_label(name), **style))  # pyright: ignore[reportArgumentType]
    if legend:
        ax.legend(handles=legend, frameon=False, fontsize="small", ncols=1 + len(legend) // 10)
    drawn = np.concatenate([np.ravel(line.get_ydata()).astype(float) for line in ax.lines])
    ax.set(xlabel=_label(x), xscale=_scale(dataset[x].values, spacing=True), yscale=_scale(drawn))
    ax.set_ylabel(_label(names[0]) if len(names) == 1 else "error")
    ax.set_title(_title(dataset), fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_phase(
    result: xr.Dataset | AbstractResult,
    value: str = "score",
    *,
    ax: Axes | None = None,
    **axes: ArrayLike,
) -> Axes:
    """Draw `value` in colour over two dimensions, the last of them horizontal.

    Failed points are grey. The other arguments are those of `plot_curves`.
    """
    dataset = _as_dataset(result, axes)
    field = dataset[_variables(dataset, value)[0]].squeeze()
    if field.ndim != 2:
        raise ValueError(f"a phase diagram needs two dimensions, got {field.dims}; use .sel")
    y, x = map(str, field.dims)
    field, ax = field.sortby([x, y]), ax or _new_axes()
    scales = {name: _scale(field[name].values, spacing=True) for name in (x, y)}
    field = field.isel({name: _is_on_scale(field[name].values, scales[name]) for name in (x, y)})
    mesh = ax.pcolormesh(
        *(_cell_edges(field[name].values, scales[name]) for name in (x, y)),
        field.values,
        cmap=matplotlib.colormaps["viridis"].with_extremes(bad="0.8"),
        norm=LogNorm() if _scale(field.values) == "log" else None,
        rasterized=True,
    )
    ax.set(xscale=scales[x], yscale=scales[y], xlabel=_label(x), ylabel=_label(y))
    if {x, y} == {"psi_n", "psi_p"}:
        ax.autoscale(False)
        ax.plot(
            field[x],
            field[x],
            color="white",
            linestyle="--",
            linewidth=1,
            label=r"$\psi_p = \psi_n$",
        )
        ax.legend(loc="upper left", fontsize="small", facecolor="0.3", labelcolor="white")
    ax.figure.colorbar(mesh, ax=ax, label=_label(value))
    ax.set_title(_title(field), fontsize="medium")
    return ax


def curve_layout(sizes: dict[str, int], x: str | None) -> tuple[str, list[str]]:
    """The horizontal dimension and the others, if curves of these sizes can be drawn."""
    if not sizes:
        raise ValueError("there is no curve to draw: give a list for at least one parameter")
    x = x or max(reversed(sizes), key=sizes.__getitem__)
    if x not in sizes:
        raise ValueError(f"x must be one of the dimensions {', '.join(sizes)}; got {x!r}")
    others = [name for name in sizes if name != x]
    count = int(np.prod([sizes[name] for name in others]))
    if count > _MOST_CURVES:
        raise ValueError(
            f"{count} curves are too many to tell apart (at most {_MOST_CURVES}); "
            f"take fewer values of {' or '.join(others)}"
        )
    return x, others


def _title(dataset: xr.Dataset | xr.DataArray) -> str:
    """The parameters that are fixed, as a title."""
    fixed = [name for name in SYMBOLS if name in dataset.coords and not dataset[name].ndim]
    return ",  ".join(_setting(name, dataset[name].item()) for name in fixed)


def _draw(ax: Axes, curve: xr.Dataset, x: str, name: str, colour: ColorType, style: int) -> None:
    if name in curve:
        ax.plot(curve[x], curve[name], color=colour, linestyle=_STYLES[style % 4])
    if f"sim_{name}_mean" in curve:
        mean, error = (
            curve[f"sim_{name}_{part}"].broadcast_like(curve[x]) for part in ("mean", "stderr")
        )
        marker = _MARKERS[style % 4]
        ax.errorbar(curve[x], mean, error, color=colour, fmt=marker, markersize=4, capsize=2)


def _as_dataset(result: xr.Dataset | AbstractResult, axes: dict[str, ArrayLike]) -> xr.Dataset:
    if isinstance(result, xr.Dataset):
        if axes:
            raise ValueError(f"a sweep has its own axes; to pick from {', '.join(axes)}, use .sel")
        return result
    if not isinstance(result, AbstractResult):
        raise ValueError(f"cannot draw a {type(result).__name__}; pass a sweep or a result")
    coords = {name: np.ravel(values) for name, values in axes.items()}
    fields = [field.name for field in dataclasses.fields(result)]
    names = [name for name in (*fields, "score", "exact_test", "variance") if name[0] != "_"]
    if hasattr(result, "stderr"):
        parts = ((name, part) for name in names for part in ("mean", "stderr"))
        found = {f"sim_{n}_{part}": getattr(getattr(result, part), n, None) for n, part in parts}
    else:
        found = {name: getattr(result, name, None) for name in names}
    shape = tuple(map(len, coords.values()))
    found = {name: np.asarray(x) for name, x in found.items() if getattr(x, "shape", None) == shape}
    if "overlap" in fields and "test" in found:  # An exact score's own test error.
        found = {"exact_test": found.pop("test")} | found
    if not found:
        points = result.status.shape[hasattr(result, "stderr") :]
        raise ValueError(f"name the axes of this result of shape {points}, as in psi_p=values")
    return xr.Dataset({name: (tuple(coords), values) for name, values in found.items()}, coords)


def _variables(dataset: xr.Dataset, wanted: str | Sequence[str] | None) -> list[str]:
    drawable = [str(name).removeprefix("sim_").removesuffix("_mean") for name in dataset.data_vars]
    if wanted is None:
        return [name for name in ("test", "train", "psi_n") if name in drawable] or drawable[:1]
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in wanted:
        if name not in drawable:
            raise ValueError(f"cannot draw {name!r}; choose from {', '.join(map(str, dataset))}")
    return wanted


def _new_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _colours(count: int) -> Sequence[ColorType]:
    if count <= len(COLOURS):
        return COLOURS
    return list(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count)))


def _label(name: str) -> str:
    return LABELS.get(name, name.replace("$", r"\$"))


def _setting(name: str, value: Any) -> str:
    text = "∞" if value == np.inf else f"{value:.4g}" if isinstance(value, float) else value
    return f"{SYMBOLS.get(name) or _label(name)} = {text}"


def _scale(values: np.ndarray, spacing: bool = False) -> str:
    """Logarithmic for positive values over a wide range, unless their `spacing` is even."""
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    if not positive.size or (values < 0).any() or positive.max() < 20 * positive.min():
        return "linear"
    is_even = (
        spacing and len(values) > 2 and np.allclose(np.diff(values, 2), 0, atol=1e-9 * values.max())
    )
    return "linear" if is_even else "log"


def _is_on_scale(values: Float[np.ndarray, " n"], scale: str) -> Bool[np.ndarray, " n"]:
    return np.isfinite(values) & ((values > 0) | (scale == "linear"))


def _cell_edges(centres: Float[np.ndarray, " n"], scale: str) -> Float[np.ndarray, " n+1"]:
    x = np.log(centres) if scale == "log" else centres
    padded = np.pad(x, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if scale == "log" else edges
