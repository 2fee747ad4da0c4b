"""The test error E* of the exact score, which each kind of data supplies."""

from jax.typing import ArrayLike

from dsmjax.model.checks import check
from dsmjax.model.data.base import AbstractData, check_data
from dsmjax.model.data.exact import ExactScore


def exact_score(data: AbstractData, *, t: ArrayLike) -> ExactScore:
    """The exact score's test error at time `t`, which broadcasts with the data's `psi_D`."""
    return check_data(data).exact_score(check(t=t, **data.ratios)["t"])
