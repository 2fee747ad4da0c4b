"""A user's function, fixed as it is now.

A Python function can change its meaning, through a global or a closure, while `jit` goes on
recognising it by identity. So what is kept is the list of operations that it performs today.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Literal, Primitive, primitives
from jax.tree_util import Partial

from .tracing import immediately

# These only call another function, which is found under the given parameter.
_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}

Observer = Callable[[str, list[Any]], None]  # Is shown the name and operands of each operation.


def freeze(function: Callable[..., Any], *examples: Any) -> Partial:
    """`function` for arguments like `examples`. The arrays that it closes over become leaves."""
    # A fresh lambda, or JAX would reuse a trace made before the function's globals changed.
    closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
    constants = [x if isinstance(x, jax.Array) else np.array(x) for x in closed.consts]
    return Partial(FrozenFunction(closed.jaxpr, jax.tree.structure(shapes)), constants)


class FrozenFunction:
    """Called as `f(constants, *arguments)`. It compares and pickles by its operations."""

    def __init__(self, jaxpr: Jaxpr, results: Any) -> None:
        self._jaxpr, self._results = jaxpr, results
        self.listing = _Listing.of(jaxpr)
        self._hash = hash(self.listing)

    def __call__(self, constants: Sequence[Array], *arguments: Any) -> Any:
        evaluate = jax.core.eval_jaxpr  # pyright: ignore[reportAttributeAccessIssue]
        results = evaluate(self._jaxpr, constants, *jax.tree.leaves(arguments))
        return self._results.unflatten(results)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, FrozenFunction) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unpickled, (self.listing, self._results)

    def __deepcopy__(self, _: Any) -> "FrozenFunction":
        return self


class _Unpickled(FrozenFunction):
    """A listing alone. It lacks custom derivative rules, which are Python code."""

    def __init__(self, listing: "_Listing", results: Any) -> None:
        self.listing, self._results, self._hash = listing, results, hash(listing)

    def __call__(self, constants: Sequence[Array], *arguments: Any) -> Any:
        return self._results.unflatten(self.listing.run(*constants, *jax.tree.leaves(arguments)))


class _Constant(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    contents: bytes

    @classmethod
    def of(cls, value: Any, dtype: Any) -> "_Constant":
        array = np.asarray(value, dtype)
        return cls(array.dtype, array.shape, array.tobytes())

    @property
    def value(self) -> np.ndarray:
        return np.frombuffer(self.contents, self.dtype).reshape(self.shape)


_Operand = int | _Constant  # An integer counts through the inputs and then the steps' results.


class _Step(NamedTuple):
    primitive: Primitive | None  # None calls the listing that stands in for the parameters.
    parameters: Any
    operands: tuple[_Operand, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        name = self.primitive and self.primitive.name
        if name and name not in _primitives():
            raise ValueError(f"a function that uses the operation {name!r} cannot be pickled")
        return _named_step, (name, *self[1:])


def _named_step(name: str | None, *rest: Any) -> _Step:
    return _Step(_primitives()[name] if name else None, *rest)


@functools.cache
def _primitives() -> dict[str, Primitive]:
    public = (x for module in (primitives, jax.lax) for x in vars(module).values())
    return {x.name: x for x in public if isinstance(x, Primitive)}


class _Listing(NamedTuple):
    """A jaxpr as plain values."""

    inputs: tuple[tuple[tuple[int, ...], Any, bool], ...]  # Shape, dtype and weak type.
    steps: tuple[_Step, ...]
    outputs: tuple[_Operand, ...]

    @classmethod
    def of(cls, jaxpr: Any, constants: Sequence[Any] = ()) -> "_Listing":
        fixed = dict(zip(jaxpr.constvars, constants, strict=False))
        inputs = [v for v in (*jaxpr.constvars, *jaxpr.invars) if v not in fixed]
        variables = [*inputs, *(v for equation in jaxpr.eqns for v in equation.outvars)]
        places = {variable: index for index, variable in enumerate(variables)}

        def operand(v: Any) -> _Operand:
            dtype = getattr(v.aval, "dtype", None)
            if isinstance(v, Literal):
                return _Constant.of(v.val, dtype)
            return _Constant.of(fixed[v], dtype) if v in fixed else places[v]

        def step(equation: Any) -> _Step:
            operands = tuple(map(operand, equation.invars))
            if called := _CALLS.get(equation.primitive.name):
                return _Step(None, _listed(equation.params[called]), operands)
            return _Step(equation.primitive, _listed(tuple(equation.params.items())), operands)

        forms = tuple((v.aval.shape, v.aval.dtype, v.aval.weak_type) for v in inputs)
        return cls(forms, tuple(map(step, jaxpr.eqns)), tuple(map(operand, jaxpr.outvars)))

    def run(self, *inputs: Any, observe: Observer | None = None) -> list[Any]:
        known = list(inputs)

        def read(operands: Sequence[_Operand]) -> list[Any]:
            return [known[x] if isinstance(x, int) else jnp.asarray(x.value) for x in operands]

        for primitive, parameters, operands in self.steps:
            if primitive is None:
                known += parameters.run(*read(operands), observe=observe)
                continue
            if observe:
                observe(primitive.name, read(operands))
            results = primitive.bind(*read(operands), **dict(_traced(parameters)))
            known += results if primitive.multiple_results else [results]
        return read(self.outputs)


def _listed(parameter: Any) -> Any:
    """`parameter`, with a listing for each jaxpr in it, such as the body of a loop."""
    if hasattr(parameter, "eqns"):  # A closed jaxpr wraps an open one, with its constants.
        return _Listing.of(getattr(parameter, "jaxpr", parameter), getattr(parameter, "consts", ()))
    return tuple(map(_listed, parameter)) if type(parameter) is tuple else parameter


def _traced(parameter: Any) -> Any:
    """Undo `_listed`."""
    if isinstance(parameter, _Listing):
        forms = (jax.ShapeDtypeStruct(*form, weak_type=weak) for *form, weak in parameter.inputs)
        with immediately():
            return jax.make_jaxpr(parameter.run)(*forms)
    return tuple(map(_traced, parameter)) if type(parameter) is tuple else parameter
