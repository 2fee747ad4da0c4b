"""The variables of a sweep that are derived from its jobs' results."""

from collections.abc import Mapping, Sequence

import numpy as np

from dsmjax.model.data.exact import score_error
from dsmjax.numerics.statistics import standard_error
from dsmjax.study.io.table import Variable

from .jobs import AXES


def simulated_score(
    simulated: Mapping[str, np.ndarray], exact: Mapping[str, np.ndarray], t: np.ndarray
) -> dict[str, np.ndarray]:
    """The simulated score error and its status, given E* along the first axes."""
    test, status = simulated["test"], simulated["status"]
    exact_test, exact_status, h = (
        x.reshape(x.shape[:2] + (1,) * (test.ndim - min(x.ndim, 2)))
        for x in (exact["test"], exact["status"], -np.expm1(-2 * t))
    )
    status = np.where(status == 0, exact_status, status)
    return {"score": score_error(test, exact_test, h), "status": status}


def simulated_sizes(coords: Mapping[str, Variable], d: int) -> dict[str, Variable]:
    from dsmjax.simulation.planning.sizes import count_of

    ratios = (name for name in ("psi_D", "psi_n", "psi_p") if name in coords)
    return {f"sim_{x[-1]}": (coords[x][0], count_of(x, coords[x][1], d)) for x in ratios}


def simulated_variables(
    values: Mapping[str, np.ndarray], dims: tuple[str, ...]
) -> dict[str, Variable]:
    ordered = tuple(name for name in ("seed", *AXES) if name in dims)
    variables = {}
    for name in filter(values.__contains__, ("test", "train", "score", "status")):
        per_seed = values[name].transpose([dims.index(dim) for dim in ordered])
        variables[f"sim_{name}"] = ordered, per_seed
        if name != "status":
            variables[f"sim_{name}_mean"] = ordered[1:], per_seed.mean(0)
            variables[f"sim_{name}_stderr"] = ordered[1:], standard_error(per_seed, 0)
    return variables


def squeeze(variable: Variable, scalars: Sequence[str]) -> Variable:
    dims, values = variable
    dropped = tuple(axis for axis, dim in enumerate(dims) if dim in scalars)
    return tuple(dim for dim in dims if dim not in scalars), values.squeeze(dropped)
