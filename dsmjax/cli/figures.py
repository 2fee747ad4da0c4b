"""The command that draws the paper's figures."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from . import options as o


def figures(
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="FOLDER", help="Where to write them.")
    ] = Path("figures"),
    only: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Some of 1,2a,2b,3a,3b,4.  [default: all]")
    ] = None,
    kind: Annotated[Literal["png", "pdf", "svg"], typer.Option("--format")] = "png",
    lam: Annotated[float, typer.Option(help="Ridge penalty.")] = 1e-4,
    psi_D: o.PsiD = ["0.1,0.3,0.5,0.9"],  # noqa: B006
    eps: Annotated[float, typer.Option(help="The accuracy in Figure 3(b).")] = 0.1,
    d: Annotated[int, typer.Option(help="The dimension simulated in Figure 4.")] = 100,
    seeds: Annotated[int, typer.Option(help="Simulations per point in Figure 4.")] = 8,
) -> None:
    """Draw the figures of George and Macris."""
    import numpy as np
    from tqdm import tqdm

    from dsmjax.study.io.files import PICTURES, check_output, save_figure
    from dsmjax.study.plots.figures import FIGURES, Choices, check_choices

    names = [name.strip() for name in only.split(",")] if only else list(FIGURES)
    if unknown := [name for name in names if name not in FIGURES]:
        raise ValueError(f"there is no figure {unknown[0]!r}; choose from {', '.join(FIGURES)}")
    choices = Choices(lam, np.atleast_1d(o.parse_numbers("psi_D", psi_D)).tolist(), eps, d, seeds)
    check_choices(choices, names)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {out}: {error.strerror}") from error
    paths = {name: check_output(out / f"figure-{name}.{kind}", PICTURES) for name in names}
    for name, path in tqdm(paths.items(), "figures", unit=" figure", leave=False, disable=None):
        save_figure(FIGURES[name](choices), path)
        tqdm.write(str(path))
