"""Read a user's samples from a NumPy file, an IDX file or a table of text."""

import csv
import lzma
import os
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from pandas.errors import ParserError
from pandas.io.common import get_handle

from dsmjax.execution.memory import require_memory
from dsmjax.model.data.samples import as_samples

from .datafile_columns import Columns, FileTable

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_UNKNOWN = "is not UTF-8 text, IDX or a NumPy file; save it as CSV in UTF-8, .npy or .npz"
_DAMAGE = zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError


def read_samples(
    path: str | os.PathLike[str],
    *,
    array: str | None = None,
    header: bool | None = None,
    drop: Columns | None = None,
    keep: Columns | bool | None = None,
    decimal: str | None = None,
) -> Float[np.ndarray, "n d"]:
    """The file's samples as a float64 matrix with one per row, ready for `Dataset`.

    Images are flattened, and nothing is unpickled. A file that could be read in two ways raises a
    `ValueError` that names the option which settles it.

    Args:
        path: a .npy or .npz file, or else IDX or UTF-8 text, either of which may be compressed.
        array: which array of a .npz file, if it holds several.
        header: whether the first line of the table names the columns.
        drop: the columns of text to leave out, by name or by number from 1. [] keeps them all.
        keep: the columns that are data although they look like an index or a label, or True.
        decimal: the decimal mark of the text, "." or ",". The other may then separate thousands.
    """
    x = read_exactly(path, array, header=header, drop=drop, keep=keep, decimal=decimal)
    return np.asarray(x, float)


def read_exactly(
    path: str | os.PathLike[str], array: str | None = None, **table: Any
) -> np.ndarray:
    """As `read_samples`, but integers too large for float64 keep all their digits."""
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if array is not None and suffix != ".npz":
            raise ValueError("array (--array) applies only to a .npz file")
        if suffix in (".npy", ".npz"):
            x = _read_npy(path) if suffix == ".npy" else _read_npz(path, array)
        elif b"\0" in (content := _decompressed(path)):
            x = _read_idx(content)
        else:
            return np.asarray(as_samples(FileTable(content, **table).samples(), "the table"))
        if any(option is not None for option in table.values()):
            raise ValueError("header, drop, keep and decimal apply only to a table of text")
        if x.dtype == "V2":
            raise ValueError("holds bfloat16, it seems; save the array as x.astype('float32')")
        require_memory(8 * x.size, f"an array of shape {x.shape}")
        return np.array(as_samples(x, "the array"), order="C")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise ValueError(f"{path}: is damaged, or not what its name says ({error!r:.80})") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: {_UNKNOWN}") from None
    except (csv.Error, ParserError):
        raise ValueError(f"{path}: is not a table; look for an unclosed quote") from None
    except (ValueError, ImportError) as error:
        raise ValueError(f"{path}: {error}") from None


def _decompressed(path: Path) -> bytearray:
    content = bytearray()
    # Absolute, so that pandas takes no name for an address.
    with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as file:
        while chunk := file.handle.read(2**24):
            content += chunk
            require_memory(4 * len(content), "a file of this length")
    return content


def _read_idx(content: bytearray) -> np.ndarray:
    """MNIST's format: two zero bytes, a type, the number of axes, their lengths and the values."""
    if content[:2] != b"\0\0" or len(content) < 8 or content[2] not in _IDX_TYPES:
        raise ValueError(_UNKNOWN)
    try:
        shape = np.frombuffer(content, ">u4", content[3], 4)
        return np.frombuffer(content, _IDX_TYPES[content[2]], -1, 4 + shape.nbytes).reshape(shape)
    except ValueError:
        raise ValueError("is a damaged IDX file: its length does not match its header") from None


def _read_npy(path: Path) -> np.ndarray:
    try:  # Mapped, so that its size is known before it is loaded.
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise _unreadable(error) from None


def _read_npz(path: Path, name: str | None) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
        member = members[_choose(list(members), name)]
        require_memory(member.file_size, "the array")
        with archive.open(member) as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, MemoryError) as error:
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
