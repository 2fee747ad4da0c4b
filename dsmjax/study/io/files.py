"""Write results so that a failure never damages a file, and read them back."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dsmjax.atomic import replacing

from .table import Table

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
TABLES, PICTURES = (".csv", ".nc"), (".png", ".pdf", ".svg")
# HDF5's checksums leave out scalars and text, so a .nc file ends in this mark and the SHA-256 of
# all before it. Readers ignore those bytes, and HDF5 cuts them off when it edits the file.
_MARK = b"dsmjax sha256:"
_TRAILER_SIZE = len(_MARK) + hashlib.sha256().digest_size


def save(result: "xr.Dataset | Table", path: str | os.PathLike[str]) -> None:
    """Write a sweep's result as NetCDF (.nc), or its numbers alone as CSV (.csv)."""
    if not isinstance(result, Table) and not (
        hasattr(result, "data_vars") and "format_version" in result.attrs
    ):
        raise ValueError(
            f"save takes the Dataset from sweep or predict, with its attributes, "
            f"not this {type(result).__name__}; for a part of it, use result[['test']]"
        )
    path = check_output(path, TABLES)
    with replacing(path) as partial:
        if path.suffix.lower() == ".nc":
            _write_netcdf(result.to_xarray() if isinstance(result, Table) else result, partial)
        else:
            with partial.open("w", encoding="utf-8", newline="") as file:
                (result if isinstance(result, Table) else Table.of(result)).write_csv(file)


def _write_netcdf(dataset: "xr.Dataset", path: Path) -> None:
    checksums = {
        name: {"fletcher32": True}
        for name, x in dataset.variables.items()
        if x.ndim and x.size and x.dtype.kind in "biuf"
    }
    # Through memory, because HDF5 can crash the process when its disk fills up.
    content = dataset.to_netcdf(engine="h5netcdf", encoding=checksums)
    with path.open("wb") as file:
        file.writelines([content, _MARK, hashlib.sha256(content).digest()])


def _require_intact(path: str | os.PathLike[str]) -> None:
    whole = memoryview(Path(path).expanduser().read_bytes())
    content, trailer = whole[:-_TRAILER_SIZE], bytes(whole[-_TRAILER_SIZE:])
    if trailer.startswith(_MARK) and not trailer.endswith(hashlib.sha256(content).digest()):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")


def load(path: str | os.PathLike[str]) -> "xr.Dataset":
    """Read a NetCDF file that `save` or the command line wrote. Plain xarray can read it too."""
    import xarray as xr

    _require_intact(path)
    try:
        result = xr.load_dataset(path, engine="h5netcdf")
    except OSError as error:
        raise ValueError(f"{path} is not a NetCDF file, or is damaged") from error
    version = result.attrs.get("format_version")
    if version is None:
        raise ValueError(f"{path} was not written by dsmjax: it has no format_version")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, which is newer than this dsmjax; upgrade")
    return result


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    path = check_output(path, PICTURES)
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def check_output(path: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Refuse, before any work, a file that could not be written."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error
    return path
