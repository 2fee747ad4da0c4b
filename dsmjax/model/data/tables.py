"""Which rows and columns of a table are samples, whether it is a DataFrame or a file."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from .samples import would_round

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?"}
LABEL = re.compile(r"(?i)index|(.*[ _.])?id|unnamed: 0|labels?|target|class")
GROUPED = {  # By decimal mark: a number with thousands separators.
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_TOTAL = r"(?i)\s*(grand |sub-?)?totals?\W*"
_SUMMARY = _TOTAL + r"|\s*(sum|mean|average|median|std|min|max|all)\W*"


class SampleTable:
    """Cells with one sample per row. Columns are known by position, since names may repeat."""

    def __init__(self, cells: pd.DataFrame, decimal: str | None = None) -> None:
        self.names, self.decimal = list(cells.columns), decimal
        self.cells = _without_summary(cells.set_axis(range(len(self.names)), axis=1))
        self.dropped: Collection[int] = ()
        keep = np.ravel(np.array(cells.attrs.get("keep", ()), object)).tolist()
        self.kept: Collection[int] = [i for i, name in enumerate(self.names) if name in keep]

    def samples(self) -> np.ndarray:
        """The numbers, unless a cell holds none or a column may be no coordinate."""
        unnamed = [i for i, name in enumerate(self.names) if name == ""]
        ignored = [i for i in unnamed if self.cells[i].isin([""]).to_numpy().all()]
        if unnamed == [0] and len(self.names) > 1:
            ignored.append(0)  # The row names of pandas and R.
        used = [i for i in range(len(self.names)) if i not in ignored and i not in self.dropped]
        if not used:
            raise ValueError("the table has no column left")
        columns = [self._numbers(i) for i in used]
        for index, column in zip(used, columns, strict=True):
            if index not in self.kept:
                self._refuse_label(index, column.astype(float), is_first=index == used[0])
        exact = object if any(map(would_round, columns)) else float
        x = np.stack([column.astype(exact, copy=False) for column in columns], axis=1)
        self._refuse_totals(np.asarray(x, float))
        return x

    def how_to(self, action: str, column: int) -> str:
        """What a user does to "drop" or to "keep" the column."""
        if action == "keep":
            return f"set x.attrs['keep'] = {[self.names[i] for i in (*self.kept, column)]}"
        return f"pass x.drop(columns={[self.names[column]]})"

    def why_not_a_number(self, cell: str) -> str | None:
        """A cause that an option can remove, if there is one."""
        return None

    def describe(self, column: int) -> str:
        name = self.names[column]
        return f"column {column + 1}" + f" ({name!r:.30})" * (name != "")

    def _numbers(self, index: int) -> np.ndarray:
        cells = self.cells[index]
        values = cells.to_numpy()
        if values.dtype.kind not in "biuf":
            values = cells.astype(object).map(lambda x: to_number(str(x), self.decimal)).to_numpy()
        if (finite := np.isfinite(values.astype(float))).all():
            return values
        row = int(finite.argmin())
        cell = str(cells.iloc[row]).strip()
        if cell.lower() in MISSING:
            problem = "is a missing value"
        else:
            problem = "is not finite" if math.isinf(values[row]) else "is not a number"
        if finite.mean() < 0.5:
            problem += f"; correct the column, or {self.how_to('drop', index)} to leave it out"
        else:
            problem += "; put a number there or remove that row"
        where = f"{_row(self.cells, row)}, {self.describe(index)}"
        raise ValueError(f"{where}: {cell!r:.40} {self.why_not_a_number(cell) or problem}")

    def _refuse_label(self, index: int, x: np.ndarray, is_first: bool) -> None:
        """One column of row numbers would outweigh all the others in the covariance."""
        is_counter = len(x) > (2 if is_first else 7) and (np.diff(np.sort(x)) == 1).all()
        is_index = is_counter or (is_first and len(x) > 2 and counts_up(x))
        if is_index or LABEL.fullmatch(str(self.names[index]).strip()):
            raise ValueError(
                f"{self.describe(index)} looks like an index or a label; "
                f"{self.how_to('drop', index)} to leave it out, "
                f"or {self.how_to('keep', index)} if it is data"
            )

    def _refuse_totals(self, x: np.ndarray) -> None:
        """A last row of sums may have no name. In a short or sparse table it may be chance."""
        if len(x) >= 10 and (x[:-1] != 0).sum(0).max() > 5 and x[-1].any():
            sums = x[:-1].sum(0)
            if abs(x[-1] - sums).max() < 1e-5 * abs(sums).max() and x.shape[1] > 1:
                raise ValueError(
                    f"{_row(self.cells, -1)} is the sum of the others; remove that row"
                )


def to_number(cell: str, decimal: str | None = None) -> float:
    """NaN if the cell holds none. Given a `decimal` mark, the other may separate thousands."""
    text = cell.strip().lower().replace("−", "-")
    if decimal:
        other = "," if decimal == "." else "."
        if other in text and not GROUPED[decimal].fullmatch(text):
            return math.nan
        text = text.replace(other, "").replace(decimal, ".")
    try:
        return int(text) if text.isdecimal() and len(text) < 20 else float(text)
    except ValueError:
        return {"false": 0, "true": 1}.get(text, math.nan)


def counts_up(values: np.ndarray) -> bool:
    """Whether the values rise throughout, in a way too regular or too long for chance."""
    steps = np.diff(values)
    is_regular = len(values) >= 3 and np.allclose(steps, steps[0], atol=0)
    return bool((steps > 0).all() and (is_regular or len(values) >= 8 or [*values] == [0, 1]))


def _without_summary(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out last rows named Total, Mean and so on, and refuse a total elsewhere."""
    index = cells.index.set_names([None] * cells.index.nlevels).to_frame()
    texts = [
        x.astype(str) for part in (index, cells) for _, x in part.items() if x.dtype.kind == "O"
    ]
    is_summary, is_total = np.zeros((2, len(cells)), bool)
    for text in texts:  # A name that repeats, such as "average", is a class of samples.
        is_summary |= np.array(text.str.fullmatch(_SUMMARY) & ~text.duplicated(keep=False))
        is_total |= np.array(text.str.fullmatch(_TOTAL))
    is_sample = ~np.logical_and.accumulate(is_summary[::-1])[::-1]
    if (misplaced := np.flatnonzero(is_total & is_sample)).size:
        raise ValueError(f"{_row(cells, misplaced[0])} is named as a total; remove or rename it")
    return cells.loc[is_sample]


def _row(cells: pd.DataFrame, row: int) -> str:
    return f"{'line' if cells.index.name == 'line' else 'row'} {cells.index[row]}"
