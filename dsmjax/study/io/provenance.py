"""What a saved result records about how it was made, as NetCDF attributes."""

import hashlib
import json
import platform
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsmjax import __version__
from dsmjax.model.activations.catalogue import is_catalogued
from dsmjax.model.activations.nonlinearity import (
    Nonlinearity,
    NonlinearityLike,
    nonlinearity,
    standardise,
)
from dsmjax.model.activations.standardised import Standardised
from dsmjax.model.data.base import AbstractData
from dsmjax.model.data.gaussian import Gaussian
from dsmjax.model.data.manifold import HiddenManifold
from dsmjax.numerics.streams import as_stream

from .files import FORMAT_VERSION

# The attributes that decide what a rerun computes.
_SETTINGS = (
    *("data", "parameters", "eigenvalues", "weights", "rows_sha256", "fold", "fold_hermite"),
    *("activation", "activation_hermite", "raw_scale"),
    *("axes", "outputs", "seeds", "sim_d", "key_data", "key_kind"),
)


def describe(data: AbstractData, activation: Standardised) -> dict[str, Any]:
    """The attributes that identify `data`, apart from its `psi_D`, and `activation`."""
    attrs: dict[str, Any] = {"format_version": FORMAT_VERSION, "data": type(data).__name__}
    attrs |= activation.description("activation") | {"raw_scale": int(activation.is_raw)}
    return attrs | data.description()


def describe_key(key: Any) -> dict[str, Any]:
    as_stream(key)  # Refuses anything but one key.
    if np.ndim(key) == 0 and not jnp.issubdtype(jax.typeof(key).dtype, jax.dtypes.prng_key):
        key = jax.random.key(key)
    return {
        "key_data": np.asarray(jax.random.key_data(key)),
        "key_kind": str(jax.random.key_impl(key)),
    }


def rebuild_key(attrs: Mapping[str, Any]) -> jax.Array:
    return jax.random.wrap_key_data(
        jnp.asarray(attrs["key_data"], np.uint32), impl=attrs["key_kind"]
    )


def sealed(attrs: Mapping[str, Any], axes: Iterable[str]) -> dict[str, Any]:
    """A sweep's `attrs`, with what `rerun` needs to notice a lost axis or an edited setting."""
    attrs = {**attrs, "axes": " ".join(axes)}
    return attrs | {"settings_sha256": _settings_digest(attrs)}


def _settings_digest(attrs: Mapping[str, Any]) -> str:
    settings = {name: np.ravel(attrs[name]).tolist() for name in _SETTINGS if name in attrs}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def rebuild(
    attrs: Mapping[str, Any], data: AbstractData | None, activation: NonlinearityLike | None
) -> tuple[AbstractData, Nonlinearity]:
    """The data and activation that `attrs` describe. Any that are given must be the same."""
    needed = {"outputs", "data", "activation", "raw_scale"}
    needed |= {"fold"} if attrs.get("data") == "HiddenManifold" else set()
    needed |= {"eigenvalues", "weights"} if attrs.get("data") == "Gaussian" else set()
    needed |= {"sim_d", "key_data", "key_kind"} if "seeds" in attrs else set()
    if not needed <= attrs.keys():
        raise ValueError("only the result of a sweep can be rerun, with its attributes intact")
    if "axes" in attrs and attrs.get("settings_sha256") != _settings_digest(attrs):
        raise ValueError("this result's attributes were edited; call sweep for other settings")
    if activation is None:
        if not is_catalogued(attrs["activation"]):
            raise ValueError("this sweep used your own activation; pass it as activation=")
        activation = nonlinearity(attrs["activation"], raw_scale=bool(attrs["raw_scale"]))
    if data is None:
        is_built_in = attrs["data"] in ("Gaussian", "HiddenManifold")
        if not (is_built_in and is_catalogued(attrs.get("fold", "identity"))):
            raise ValueError("this sweep used your own rows, fold or class; pass them as data=")
        if attrs["data"] == "Gaussian":
            data = Gaussian(np.atleast_1d(attrs["eigenvalues"]), np.atleast_1d(attrs["weights"]))
        else:
            data = HiddenManifold(1.0, attrs["fold"])  # The coordinates hold its psi_D.
    activation = nonlinearity(activation)
    given = describe(data, standardise(activation))
    saved = {name: attrs.get(name) for name in given} | {"format_version": FORMAT_VERSION}
    if changed := differences(identity(saved), identity(given)):
        raise ValueError(f"the saved sweep has another {', '.join(changed)}")
    return data, activation


def versions() -> dict[str, str]:
    return {
        "dsmjax_version": __version__,
        "jax_version": jax.__version__,
        "numpy_version": np.__version__,
        "python_version": platform.python_version(),
        "device": jax.devices()[0].device_kind,
    }


def digest(values: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(values)).hexdigest()


def identity(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """`attrs` in a form that JSON holds, with long lists of given numbers as their digests."""

    def plain(name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if value.size == 1:  # NetCDF reads a list of one back as a number.
            return value.item()
        return value.tolist() if _is_computed(name) else digest(value)

    return {name: plain(name, x) for name, x in attrs.items() if not name.endswith("_source")}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The names in which two identities differ."""

    def is_same(name: str) -> bool:
        a, b = first.get(name), second.get(name)
        if _is_computed(name) and isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            return np.allclose(a, b, rtol=1e-12, atol=1e-14)
        return a == b

    return [name for name in {**first, **second} if not is_same(name)]


def _is_computed(name: str) -> bool:
    """Whether these numbers' last bits can differ from one machine to another."""
    return name.endswith("_hermite") or name in ("eigenvalues", "weights")
