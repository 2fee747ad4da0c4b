"""Tell traced values from concrete ones."""

import functools
from typing import Any

import jax

# A context that computes at once even inside a caller's `jit`, so that results can be kept.
immediately = getattr(jax.core, "eval_context", jax.ensure_compile_time_eval)  # pyright: ignore

recomputed = jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]


def is_traced(tree: Any) -> bool:
    kinds = set(map(type, jax.tree_util.tree_leaves(tree)))
    return any(map(_is_tracer, kinds))


@functools.cache
def _is_tracer(kind: type) -> bool:
    return issubclass(kind, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]
