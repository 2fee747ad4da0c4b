"""The options that the commands share, and how their text becomes numbers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dsmjax.model.data.base import AbstractData

NUMBERS_HELP = (
    "NUMBERS is one number, a list such as 0.1,1,10, or a range: log:0.1:1000:50 is 50 values "
    "evenly spaced in the logarithm, and lin:0.1:1:10 is 10 values evenly spaced."
)


def numbers_option(flag: str, description: str) -> Any:
    return typer.Option(flag, metavar="NUMBERS", help=description)


# As lists, so that an option given twice adds values instead of dropping the first.
Numbers = list[str] | None
T = Annotated[list[str], numbers_option("--t", "Diffusion time.")]
PsiN = Annotated[list[str], numbers_option("--psi-n", "Samples per dimension, n/d.")]
PsiP = Annotated[list[str], numbers_option("--psi-p", "Features per dimension, p/d.")]
PsiD = Annotated[
    Numbers, typer.Option("--psi-D", "--psi-d", metavar="NUMBERS", help="Manifold dimension, D/d.")
]
Lam = Annotated[list[str], numbers_option("--lam", "Ridge penalty.")]
M = Annotated[Numbers, numbers_option("--m", "Noise draws per sample.  [default: inf]")]
D = Annotated[
    Numbers, numbers_option("--d", "Dimension, for the finite-size theory.  [default: inf]")
]
Tau = Annotated[Numbers, numbers_option("--tau", "Gradient-flow time, instead of the ridge fit.")]
Eigenvalues = Annotated[
    Numbers,
    numbers_option("--eigenvalues", "Gaussian data with this spectrum, instead of --psi-D."),
]
Activation = Annotated[str, typer.Option(metavar="NAME", help="Such as tanh or 'leaky_relu(0.2)'.")]
RawScale = Annotated[bool, typer.Option("--raw-scale", help="Keep the activation's variance.")]
Fold = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Such as tanh or 'quadratic_fold(0.05)'.  [default: linear]"),
]
Show = Annotated[
    str | None, typer.Option(metavar="NAMES", help="The variables wanted, such as test,score.")
]
Out = Annotated[
    list[Path] | None,
    typer.Option(
        "--out", "-o", metavar="FILE", help="A .csv, .nc, .png, .pdf or .svg file. May be repeated."
    ),
]
Resume = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Keep finished chunks here, and resume from them."),
]
Dask = Annotated[
    str | None,
    typer.Option(
        metavar="CLUSTER", help="Run on Dask: a scheduler's address, or a number of local workers."
    ),
]


def parse_numbers(name: str, texts: list[str] | None) -> Any:
    """One number if the option held one, an array if it held a list or a range, else None."""
    import numpy as np

    if not texts:
        return None
    parts = [_parse_part(name, part.strip()) for text in texts for part in text.split(",")]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _parse_part(name: str, text: str) -> Any:
    import numpy as np

    from dsmjax.execution.memory import require_memory

    kind, *bounds = text.split(":")
    try:
        if not bounds:
            return float(text)
        spaced = {"log": np.geomspace, "lin": np.linspace}[kind]
        first, last, count = map(float, bounds)
    except (KeyError, ValueError):
        raise ValueError(
            f"cannot read {name} from {text!r}; "
            "write a number, a list 1,2,5, or a range log:FIRST:LAST:COUNT or lin:FIRST:LAST:COUNT"
        ) from None
    if count < 2 or not count.is_integer():
        raise ValueError(f"the range {text} of {name} needs a whole count of at least 2")
    if not np.isfinite([first, last]).all() or (kind == "log" and min(first, last) <= 0):
        sign = "positive, " * (kind == "log")
        raise ValueError(f"the range {text} of {name} needs {sign}finite ends")
    require_memory(32 * count, f"the range {text} of {name}")
    return spaced(first, last, int(count))


def make_data(psi_D: Numbers, fold: str | None, eigenvalues: Numbers) -> "AbstractData":
    import numpy as np

    from dsmjax.model.data.gaussian import Gaussian
    from dsmjax.model.data.manifold import HiddenManifold

    if eigenvalues and not psi_D and fold is None:
        return Gaussian(np.atleast_1d(parse_numbers("eigenvalues", eigenvalues)))
    if psi_D and not eigenvalues:
        return HiddenManifold(parse_numbers("psi_D", psi_D), fold or "identity")
    raise ValueError("give either --psi-D, with or without --fold, or --eigenvalues")
