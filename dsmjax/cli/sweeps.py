"""The commands that run a sweep: curve, complexity and simulate."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options as o
from .cache import replace_damaged_entries
from .pipes import printing

if TYPE_CHECKING:
    from distributed import Client

    from dsmjax.study.io.table import Table

_NUMBERS = ("t", "psi_n", "psi_p", "lam", "m", "d", "tau", "eps")


def curve(
    t: o.T,
    psi_n: o.PsiN,
    psi_p: o.PsiP,
    lam: o.Lam = ["1e-4"],  # noqa: B006
    psi_D: o.PsiD = None,
    fold: o.Fold = None,
    eigenvalues: o.Eigenvalues = None,
    activation: o.Activation = "relu",
    raw_scale: o.RawScale = False,
    m: o.M = None,
    d: o.D = None,
    tau: o.Tau = None,
    show: o.Show = None,
    out: o.Out = None,
    checkpoint: o.Resume = None,
    dask: o.Dask = None,
) -> None:
    """Test, train and score errors, for every combination of the values given."""
    _run(locals())


def complexity(
    t: o.T,
    psi_p: o.PsiP,
    eps: Annotated[list[str], o.numbers_option("--eps", "The bound on h^2 times the score error.")],
    lam: o.Lam = ["1e-4"],  # noqa: B006
    psi_D: o.PsiD = None,
    fold: o.Fold = None,
    eigenvalues: o.Eigenvalues = None,
    activation: o.Activation = "relu",
    raw_scale: o.RawScale = False,
    m: o.M = None,
    d: o.D = None,
    show: o.Show = None,
    out: o.Out = None,
    checkpoint: o.Resume = None,
    dask: o.Dask = None,
) -> None:
    """The fewest samples per dimension that reach an accuracy."""
    _run(locals())


def simulate(
    t: o.T,
    psi_n: o.PsiN,
    psi_p: o.PsiP,
    lam: o.Lam = ["1e-4"],  # noqa: B006
    sim_d: Annotated[int, typer.Option("--d", help="The dimension to simulate.")] = 100,
    seeds: Annotated[int, typer.Option(help="Independent simulations per point.")] = 8,
    key: Annotated[int, typer.Option(help="The seed of the random key.")] = 0,
    psi_D: o.PsiD = None,
    fold: o.Fold = None,
    eigenvalues: o.Eigenvalues = None,
    activation: o.Activation = "relu",
    raw_scale: o.RawScale = False,
    m: o.M = None,
    tau: o.Tau = None,
    show: o.Show = None,
    out: o.Out = None,
    checkpoint: o.Resume = None,
    dask: o.Dask = None,
) -> None:
    """Simulate at a finite dimension, beside the theory's limit."""
    _run(locals())


def _run(given: dict[str, Any]) -> None:
    if given["dask"]:  # This process and each local worker would take 75% of a GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from dsmjax.model.activations.nonlinearity import nonlinearity
    from dsmjax.study.io.files import PICTURES, TABLES, check_output, save
    from dsmjax.study.sweep.plan import make_plan

    paths = [check_output(path, TABLES + PICTURES) for path in given["out"] or []]
    shown = given["show"] and [name.strip() for name in given["show"].split(",")]
    plan = make_plan(
        o.make_data(given["psi_D"], given["fold"], given["eigenvalues"]),
        nonlinearity(given["activation"], raw_scale=given["raw_scale"]),
        {name: o.parse_numbers(name, given.get(name)) for name in _NUMBERS},
        shown,
        **{name: given[name] for name in ("seeds", "sim_d", "key") if name in given},
    )
    pictures = [path for path in paths if path.suffix.lower() in PICTURES]
    if pictures:
        from dsmjax.study.plots.curves import curve_layout

        curve_layout({name: len(x) for name, x in plan.coords.items() if x.ndim}, None)
    with _connect(given["dask"]) if given["dask"] else contextlib.nullcontext() as client:
        table = plan.run(given["checkpoint"], client, progress=True)

    for path in paths:
        _draw(table, shown, path) if path in pictures else save(table, path)
    if not paths:
        with printing():
            _summary(table, shown or []).write_text(sys.stdout)
    if table.attrs["failed"]:
        print(f"warning: {table.attrs['failures']}", file=sys.stderr)
        raise typer.Exit(1)


def _summary(table: "Table", shown: list[str]) -> "Table":
    """Without the single seeds, and without the status unless a point failed."""
    hidden = {"ok", "case", "" if table.attrs["failed"] else "status"} - set(shown)
    coords, variables = (
        {name: x for name, x in group.items() if "seed" not in x[0] and name not in hidden}
        for group in (table.coords, table.variables)
    )
    return table._replace(coords=coords, variables=variables)


def _draw(table: "Table", shown: list[str] | None, path: Path) -> None:
    from matplotlib.figure import Figure

    from dsmjax.study.io.files import save_figure
    from dsmjax.study.plots.curves import plot_curves

    figure = Figure(layout="constrained")
    plot_curves(table.to_xarray(), shown, ax=figure.subplots())
    save_figure(figure, path)


def _connect(where: str) -> "Client":
    """To the scheduler at an address, or to a number of new local workers."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--dask needs Dask; install dsmjax with its [dask] extra") from None
    if not where.isdigit():
        try:
            return Client(where)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {where}: {error}") from None
    if not int(where):
        raise ValueError("--dask needs at least one worker")
    client = Client(
        n_workers=int(where), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    client.run(replace_damaged_entries)
    return client
