"""The command that goes from a file of samples to a table and a plot."""

import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import options as o
from .pipes import printing

if TYPE_CHECKING:
    import xarray as xr

_PRINTED = ("test", "test_limit", "sim_test_mean", "gap", "score", "best_lam", "best_tau")


def predict(
    file: Annotated[
        Path, typer.Argument(help="A .npy, .npz, IDX or CSV file, one sample per row.")
    ],
    t: Annotated[float, typer.Option(help="Diffusion time, not a step number.")] = 0.1,
    lam: Annotated[float, typer.Option(help="Ridge penalty.")] = 1e-3,
    n: Annotated[int | None, typer.Option(help="Samples, for the curve against features.")] = None,
    p: Annotated[int | None, typer.Option(help="Features, for the curve against samples.")] = None,
    activation: o.Activation = "relu",
    raw_scale: o.RawScale = False,
    seeds: Annotated[int, typer.Option(help="Simulations per point; 0 skips them.")] = 3,
    key: Annotated[int, typer.Option(help="The seed of the random key.")] = 0,
    sim_n: Annotated[int, typer.Option(help="The most samples to simulate.")] = 2000,
    sim_p: Annotated[int, typer.Option(help="The most features to simulate.")] = 1000,
    array: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which array of a .npz.")
    ] = None,
    header: Annotated[bool | None, typer.Option(help="Whether line 1 names the columns.")] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A name, or a number from 1, to leave out."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Data, though it looks like an index or a label."),
    ] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Keep all such columns.")] = False,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help="'.' or ','.")] = None,
    out: o.Out = None,
) -> None:
    """Errors against samples and features for your own data, beside a simulation on its rows."""
    from dsmjax.model.activations.nonlinearity import nonlinearity
    from dsmjax.model.data.dataset import Dataset
    from dsmjax.study.io.datafile import read_exactly
    from dsmjax.study.io.files import PICTURES, TABLES, check_output, save
    from dsmjax.study.predict import predict

    paths = [check_output(path, TABLES + PICTURES) for path in out or [_unused_name(file)]]
    if file.exists() and any(path.exists() and path.samefile(file) for path in paths):
        raise ValueError(f"--out would overwrite the data in {file}; choose another name")
    columns = {"drop": drop or None, "keep": keep_all or keep or None}
    result = predict(
        Dataset(read_exactly(file, array, header=header, decimal=decimal, **columns)),
        nonlinearity(activation, raw_scale=raw_scale),
        **{"t": t, "lam": lam, "n": n, "p": p, "sim_n": sim_n, "sim_p": sim_p},
        seeds=seeds,
        key=key,
    ).assign_attrs(file=file.name)
    for path in paths:
        _draw(result, path) if path.suffix.lower() in PICTURES else save(result, path)
    with printing():
        _print(result)
        if not out:
            print(f"The plot is in {paths[0]}.")
    if result.attrs["failed"]:
        raise typer.Exit(1)


def _unused_name(file: Path) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (Path(f"{file.stem}-prediction{ending}.png") for ending in endings)
    return next(name for name in names if not name.exists())


def _draw(result: "xr.Dataset", path: Path) -> None:
    from matplotlib.figure import Figure

    from dsmjax.study.io.files import save_figure
    from dsmjax.study.plots.prediction import plot_prediction

    save_figure(plot_prediction(result, figure=Figure()), path)


def _print(result: "xr.Dataset") -> None:
    import numpy as np

    from dsmjax.study.io.table import Table
    from dsmjax.study.predict import describe_gap, describe_setting

    print(describe_setting(result).replace("λ =", "lam ="))  # As its option is spelled.
    for varied, fixed in ("np", "pn"):
        curve = result.sel(varied=varied)
        table = Table.of(curve[[name for name in _PRINTED if name in curve]])
        ok = curve["status"].values == 0
        # Blank where there was no simulation, so that only a failure reads as NaN.
        variables = {
            name: (dims, np.where(np.isnan(x) & ok, "", x.astype(object)))
            for name, (dims, x) in table.variables.items()
        }
        counts = {name: table.coords[name] for name in (varied, f"psi_{varied}")}
        print(f"\nAt {fixed} = {result.attrs[f'fixed_{fixed}']:,}:")
        Table(counts, variables, {}).write_text(sys.stdout)
    print("\nThe score error is relative to the Gaussian with the covariance of the rows.")
    print(describe_gap(result))
