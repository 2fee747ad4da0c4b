"""Turn on JAX's float64 in this process alone, without importing JAX."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def use_float64() -> None:
    """Now, or as soon as JAX is imported. Child processes would inherit `JAX_ENABLE_X64`."""
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_x64", True)
    else:
        sys.meta_path.insert(0, _ImportHook())


class _ImportHook:
    """Finds JAX as the other finders would, and calls `use_float64` once it has loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "jax":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_in_float64(module: ModuleType) -> None:
                load(module)
                use_float64()

            spec.loader.exec_module = load_in_float64
        return spec
