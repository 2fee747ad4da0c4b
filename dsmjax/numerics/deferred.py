"""A value that is computed only if it is used."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax

from .tracing import is_traced

T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
class Deferred(Generic[T]):
    """Computes when read, or when flattened.

    JAX flattens whatever leaves a transformation, so the computation never outlives its tracers.
    """

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute

    @property
    def value(self) -> T:
        if not self.is_computed:
            value = self._compute()
            if is_traced(value):  # Perhaps under a later, inner transformation: do not keep it.
                return value
            self._value = value
        return self._value

    @property
    def is_computed(self) -> bool:
        return "_value" in vars(self)

    def tree_flatten(self) -> tuple[tuple[T], None]:
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any]) -> "Deferred[Any]":
        done = cls.__new__(cls)
        done._value = children[0]
        return done

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred.tree_unflatten, (None, (self.value,))
