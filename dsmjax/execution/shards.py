"""Leave the caller's points on the devices that they were put on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

Function = Callable[[Any, Any], Any]


def is_placed(tree: Any) -> bool:
    """Whether the caller chose where some of these concrete values live, among several devices."""
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array))
    return jax.device_count() > 1 and any(x.committed for x in arrays)


def on_each_shard(function: Function) -> Function:
    """`function(shared, points)` on each device's own points, which are given one rank."""

    def call(shared: Any, points: Any) -> Any:
        rank = max(map(jnp.ndim, jax.tree.leaves(points)))
        points = jax.tree.map(lambda x: jnp.expand_dims(x, range(rank - jnp.ndim(x))), points)
        sharded = [x for x in jax.tree.leaves(points) if any(jax.typeof(x).sharding.spec)]
        if not sharded:
            return function(shared, points)
        mesh, axes, *_ = _broadcast_sharding(sharded)

        def spec(x: Any) -> PartitionSpec:
            return PartitionSpec(
                *(a if n > 1 else None for a, n in zip(axes, x.shape, strict=True))
            )

        specs = PartitionSpec(), jax.tree.map(spec, points)
        points = jax.tree.map(lambda x: jax.reshard(x, NamedSharding(mesh, spec(x))), points)
        options = {"in_specs": specs, "out_specs": axes, "check_vma": False}
        return jax.shard_map(function, mesh=mesh, **options)(shared, points)

    return call


def _broadcast_sharding(arrays: list[Any]) -> tuple[Any, PartitionSpec]:
    sharding = jax.typeof(sum(arrays)).sharding
    return sharding.mesh, sharding.spec
