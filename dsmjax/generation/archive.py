"""The file format of a score network: a NumPy archive of plain arrays, with no pickle."""

import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from dsmjax.atomic import replacing
from dsmjax.model.activations.catalogue import is_catalogued
from dsmjax.model.activations.nonlinearity import Nonlinearity, NonlinearityLike, nonlinearity

FORMAT_VERSION = 1
_PROBE = np.linspace(-3.1, 2.9, 16)  # The activation's values here identify it.


def save(path: str | PathLike[str], arrays: Mapping[str, Any], activation: Nonlinearity) -> None:
    contents: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "activation": activation.name,
        "raw_scale": activation.is_raw,
        "activation_values": activation(jnp.asarray(_PROBE)),
        **arrays,
    }
    if not Path(path).resolve().parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: its folder does not exist")
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **contents)


def load(
    path: str | PathLike[str], activation: NonlinearityLike | None
) -> tuple[dict[str, np.ndarray], Nonlinearity]:
    saved = _read(path)
    if activation is None:
        activation = _rebuild(str(saved["activation"]))
    activation = nonlinearity(activation, raw_scale=bool(saved["raw_scale"]))
    if not np.allclose(activation(jnp.asarray(_PROBE)), saved["activation_values"], 1e-8, 1e-8):
        raise ValueError(
            f"{path} was saved with the activation {saved['activation']}, "
            f"and {activation!r} has other values"
        )
    return saved, activation


def _read(path: str | PathLike[str]) -> dict[str, np.ndarray]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                saved = {"visits": np.zeros((), np.int64)} | dict(archive)  # It is optional.
            version = int(saved["format_version"])
            if version == FORMAT_VERSION:
                _check_shapes(saved)
                return saved
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a saved ScoreNetwork, or is damaged") from error
    raise ValueError(
        f"{path} has format version {version}, but this dsmjax reads version {FORMAT_VERSION}"
    )


def _check_shapes(saved: Mapping[str, np.ndarray]) -> None:
    p, d = np.shape(saved["W"])
    expected = {"W": ((p, d), "f"), "A": ((d, p), "f"), "t": ((), "f"), "noise": ((), "u")}
    expected |= {"activation": ((), "U"), "raw_scale": ((), "b"), "visits": ((), "i")}
    expected |= {"activation_values": (_PROBE.shape, "f")}
    for name, form in expected.items():
        if (np.shape(saved[name]), np.asarray(saved[name]).dtype.kind) != form:
            raise ValueError(f"{name} has the wrong shape or type")


def _rebuild(name: str) -> NonlinearityLike:
    if not is_catalogued(name):
        raise ValueError(f"the network's activation {name} is your own: pass it as activation=")
    return name
