"""Labelled arrays, as rows of text or as an `xarray.Dataset`.

Importing xarray takes longer than most sweeps, so the command line prints straight from here.
"""

import csv
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

Variable = tuple[tuple[str, ...], np.ndarray]  # Dimensions and values.
_ROWS_AT_ONCE = 10_000


class Table(NamedTuple):
    coords: dict[str, Variable]
    variables: dict[str, Variable]
    attrs: dict[str, Any]

    @classmethod
    def of(cls, result: "xr.Dataset") -> "Table":
        coords, variables = (
            {str(name): (tuple(map(str, x.dims)), x.values) for name, x in group.items()}
            for group in (result.coords, result.data_vars)
        )
        return cls(coords, variables, result.attrs)

    def to_xarray(self) -> "xr.Dataset":
        import xarray as xr

        return xr.Dataset(self.variables, self.coords, self.attrs)

    def blocks(self) -> Iterator[list[np.ndarray]]:
        """The columns, a block of rows at a time, with one row per point."""
        columns = [*self.coords.values(), *self.variables.values()]
        sizes = {d: n for dims, x in columns for d, n in zip(dims, np.shape(x), strict=True)}
        count = math.prod(sizes.values())
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, count))
            index = dict(zip(sizes, np.unravel_index(rows, (*sizes.values(), 1)), strict=False))
            yield [
                np.broadcast_to(x[tuple(index[d] for d in dims)], rows.shape) for dims, x in columns
            ]

    def write_csv(self, file: TextIO) -> None:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*self.coords, *self.variables])
        for block in self.blocks():
            writer.writerows(zip(*(column.tolist() for column in block), strict=True))

    def write_text(self, file: TextIO) -> None:
        names = [*self.coords, *self.variables]
        widths = [max(len(name), 11) for name in names]
        print(*map(str.rjust, names, widths), file=file)
        for block in self.blocks():
            for row in zip(*(column.tolist() for column in block), strict=True):
                cells = (f"{x:.6g}" if isinstance(x, float) else str(x) for x in row)
                print(*map(str.rjust, cells, widths), file=file)
