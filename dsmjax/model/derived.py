"""Modules that hold numbers derived from their parameters."""

import equinox as eqx


class AbstractDerived(eqx.Module):
    """Knows whether it is as its constructor left it.

    A copy made through its leaves, as by `grad`, `tree_at` or an optimiser, may have new
    parameters beside stale derived numbers. It must be built again before it is used.
    """

    # Equinox's own lookup would take a third of the time of a call's checks.
    __getattribute__ = object.__getattribute__

    def __check_init__(self) -> None:
        object.__setattr__(self, "_is_as_built", True)  # Not a field, so no such copy has it.

    @property
    def is_as_built(self) -> bool:
        return "_is_as_built" in vars(self)
