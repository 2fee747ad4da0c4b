"""Read a user's samples from a .npy, .npz or CSV file."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dsmjax.execution.memory import require_memory

from .datafile_csv import read_csv


def read_samples(
    path: str | os.PathLike[str],
    *,
    array: str | None = None,
    header: bool | None = None,
    drop: Sequence[str | int] | None = None,
    decimal: str | None = None,
) -> np.ndarray:
    """The file's samples as a float64 matrix with one per row, ready for `Dataset`.

    Images are flattened, and nothing is unpickled. A file that could be read in two ways raises a
    `ValueError` that names the option which settles it.

    Args:
        path: a .npy or .npz file. Any other is read as UTF-8 text, with one sample per line.
        array: which array of a .npz file, if it holds several.
        header: whether the first line of text names the columns.
        drop: the columns of text to leave out, by name or by number from 1. [] keeps them all.
        decimal: the decimal mark of the text, "." or ",". The other may then separate thousands.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if array is not None and suffix != ".npz":
            raise ValueError("array (--array) applies only to a .npz file")
        if suffix not in (".npy", ".npz"):
            return _as_samples(read_csv(path, header, drop, decimal))
        if header is not None or drop is not None or decimal is not None:
            raise ValueError("header, drop and decimal apply only to a CSV file")
        return _as_samples(_read_npy(path) if suffix == ".npy" else _read_npz(path, array))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_npy(path: Path) -> np.ndarray:
    try:  # Mapped, so that its size is known before it is loaded.
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise _unreadable(error) from None


def _read_npz(path: Path, name: str | None) -> np.ndarray:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
            member = members[_choose(list(members), name)]
            require_memory(member.file_size, "the array")
            with archive.open(member) as file:
                try:
                    return np.lib.format.read_array(file, allow_pickle=False)
                except (ValueError, MemoryError) as error:
                    raise _unreadable(error) from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise _unreadable(error) from None


def _choose(names: list[str], name: str | None) -> str:
    if not names:
        raise ValueError("holds no array")
    if name is None and len(names) == 1:
        return names[0]
    if name not in names:
        cause = "holds several arrays" if name is None else f"has no array {name!r}"
        raise ValueError(f"{cause}; set array (--array) to one of {', '.join(map(repr, names))}")
    return str(name)


def _unreadable(error: Exception) -> ValueError:
    if "object" in str(error).lower():
        return ValueError("holds Python objects, which are never unpickled; save a numeric array")
    return ValueError(f"is damaged, or is not the NumPy file its name says ({error!s:.80})")


def _as_samples(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise ValueError(f"holds values of type {x.dtype}; the samples must be real numbers")
    if x.ndim < 2 or len(x) < 2 or not x.size:
        raise ValueError(f"has shape {x.shape}; it must hold at least two samples, one per row")
    require_memory(9 * x.size, f"an array of shape {x.shape}")
    x = np.array(x, np.float64, order="C", copy=True if isinstance(x, np.memmap) else None)
    finite = np.isfinite(x)
    if not finite.all():
        index = [int(i) for i in np.unravel_index(finite.argmin(), x.shape)]
        raise ValueError(f"the value at index {index} is {x[*index]}; fill it or remove that row")
    if (x == x[:1]).all():
        raise ValueError(f"is constant: all {len(x):,} rows are the same")
    return x.reshape(len(x), -1)
