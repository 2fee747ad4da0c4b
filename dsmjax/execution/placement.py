"""Run where the caller asks: on the devices of the arguments, the mesh or the default device."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from dsmjax.numerics.tracing import immediately, is_traced

from .blocks import join, split


class Placement(NamedTuple):
    devices: list[Any]
    sharding: Sharding | None = None  # Of a result, if an argument sets it.

    def first(self, count: int) -> "Placement":
        """With at most `count` of the devices."""
        return self._replace(devices=self.devices[:count])

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` on concrete arguments with the devices as its mesh, and wait for it."""
        mesh = Mesh(np.array(self.devices), ("devices",))
        with immediately(), jax.set_mesh(mesh):
            copies = jax.device_put(arguments, NamedSharding(mesh, PartitionSpec()))
            return jax.device_get(function(*copies))


@immediately()
def find_placement(*arguments: Any) -> Placement:
    """If the caller has chosen nothing, that is every local device."""
    arrays = (x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array))
    if placed := [x.sharding for x in arrays if not is_traced(x) and x.committed]:
        sharding = max(placed, key=lambda sharding: sharding.num_devices)
        if isinstance(sharding, NamedSharding):
            sharding = sharding.update(spec=PartitionSpec())
        return Placement(sorted(sharding.addressable_devices, key=lambda x: x.id), sharding)
    if not (mesh := jax.sharding.get_mesh()).empty:
        return Placement(list(mesh.local_devices))
    default = jax.default_device.value  # A device, the name of a platform, or None.
    is_one = not isinstance(default, str | None)
    return Placement([default] if is_one else jax.local_devices(backend=default))


def share_out(function: Callable[[Any, Any], Any], shared: Any, inputs: Any) -> Any:
    """`function(shared, inputs)`, with the first axis of `inputs` split over the current mesh."""
    mesh, total = jax.sharding.get_abstract_mesh(), len(jax.tree.leaves(inputs)[0])
    if mesh.size <= 1 or mesh.manual_axes:
        return function(shared, inputs)
    each = math.ceil(total / mesh.size)

    def on_one(shared: Any, inputs: Any) -> Any:
        turn = jax.lax.axis_index(mesh.axis_names) % math.ceil(total / each)
        own = jax.tree.map(lambda x: x[turn], split(inputs, each))
        return jax.tree.map(lambda x: x[None], function(shared, own))

    whole, across = PartitionSpec(), PartitionSpec(mesh.axis_names)
    results = jax.shard_map(on_one, in_specs=whole, out_specs=across, check_vma=False)(
        shared, inputs
    )
    return join(jax.reshard(results, whole) if mesh.explicit_axes else results, total)
