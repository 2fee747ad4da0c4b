"""Compute a saved sweep again."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dsmjax.model.activations.nonlinearity import NonlinearityLike
from dsmjax.model.data.base import AbstractData
from dsmjax.study.io.provenance import rebuild, rebuild_key

from .jobs import AXES
from .sweep import sweep

if TYPE_CHECKING:
    import xarray as xr


def rerun(
    result: "xr.Dataset",
    *,
    data: AbstractData | None = None,
    activation: NonlinearityLike | None = None,
    **options: Any,
) -> "xr.Dataset":
    """Compute a saved sweep again, or a selection from it that has kept its coordinates.

    A file holds neither code nor a `Dataset`'s rows, so pass those as `data` or `activation`.
    `options` are `checkpoint`, `client` and `progress`.
    """
    attrs = result.attrs
    data, activation = rebuild(attrs, data, activation)
    needed = {"t", "psi_p", "lam", *data.ratios, *attrs.get("axes", "").split()}
    if {"sim_test", "sim_train", "sim_score"} & set(result):
        needed.add("seed")
    if lost := sorted(needed - set(result.coords)):
        raise ValueError(f"this result has lost its coordinate {lost[0]}, so it cannot be rerun")
    numbers = {name: result[name].values for name in AXES if name in result.coords}
    if "seeds" in attrs:
        options |= {name: int(attrs[name]) for name in ("seeds", "sim_d")}
        options["key"] = rebuild_key(attrs)
    again = sweep(data, activation, outputs=attrs["outputs"].split(), **numbers, **options)
    if "axes" not in attrs:
        _require_same_theory(result, again)
    if "seeds" in attrs and "seed" in result.coords:
        return again.sel(seed=result["seed"].values)
    return again


def _require_same_theory(saved: "xr.Dataset", again: "xr.Dataset") -> None:
    """Early files list no axes, so only their values can show that one was dropped."""

    def is_same(name: str) -> bool:
        old, new = saved[name].variable, again[name].variable
        if set(old.dims) != set(new.dims):
            return False
        old = old.transpose(*new.dims).values
        return bool((np.isclose(new.values, old, rtol=1e-6) | np.isnan(old)).all())

    names = [name for name in again.attrs["outputs"].split() if name in saved]
    if not (names and all(map(is_same, names))):
        raise ValueError(
            "this result lists no axes, and a rerun does not confirm its values: it may have lost "
            "m, d or tau, been edited, or used d= before release 0.2; "
            "call sweep with the arguments that you mean"
        )
