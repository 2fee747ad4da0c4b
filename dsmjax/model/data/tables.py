"""Which rows and columns of a table are samples, whether it is a DataFrame or a file."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from .samples import would_round

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?"}
LABEL = re.compile(r"(?i)index|(.*[ _.])?idx?|(?-i:.*[a-z]I[Dd])|unnamed: 0|labels?|target|class")
GROUPED = {  # By decimal mark: a number with thousands separators.
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_TOTAL = r"(?i)\s*(grand |sub-?)?totals?\W*"
_STATISTICS = "sum|count|size|mean|average|median|std|stdev|sd|sem|var|skew|kurt|min|max|all"
_SUMMARY = rf"{_TOTAL}|\s*({_STATISTICS})\W*"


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
        exact = object if any(map(would_round, columns)) else float
        x = np.stack([column.astype(exact, copy=False) for column in columns], axis=1)
        numbers = np.asarray(x, float)
        for position, index in enumerate(used):
            if index not in self.kept:
                self._refuse_label(index, numbers, position)
        self._refuse_summary(numbers)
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

    def _refuse_label(self, index: int, x: np.ndarray, position: int) -> None:
        """One column of row numbers would outweigh all the others in the covariance."""
        name = str(self.names[index]).strip()
        if LABEL.fullmatch(name) or _numbers_the_rows(x, position, name):
            raise ValueError(
                f"{self.describe(index)} looks like an index or a label; "
                f"{self.how_to('drop', index)} to leave it out, "
                f"or {self.how_to('keep', index)} if it is data"
            )

    def _refuse_summary(self, x: np.ndarray) -> None:
        """Last rows of statistics may have no name. In a short or narrow table it may be chance."""
        for row in range(max(len(x) - 12, 9), len(x)) if x.shape[1] > 1 else ():
            if statistic := _statistic(x, row):
                problem = f"{_row(self.cells, row)} is the {statistic} of the others"
                raise ValueError(f"{problem}; remove that row and any other statistics beside it")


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


def _numbers_the_rows(x: np.ndarray, position: int, name: str) -> bool:
    """Whether a column may be a counter, even one with gaps, a stride or another order."""
    column, n, is_first = x[:, position], len(x), position == 0
    steps = np.diff(np.sort(column))
    if is_first and n > 2 and (counts_up(column) or (steps == 1).all()):
        return True
    if n < 8 or not steps.all() or (steps % 1).any():
        return False
    # Measured whole numbers are unevenly spaced, and repeat n²/(2 range) times or more on average.
    if (steps == steps.min()).mean() >= 0.9 or n**2 / 2 > 14 * steps.sum():
        return True
    if any(map(str.isalpha, name)) or not is_first or x.shape[1] == 1:
        return False
    return bool((x[:, 1:] % 1).any(0).mean() >= 0.5 or steps.sum() > 10 * np.ptp(x[:, 1:]))


def _statistic(x: np.ndarray, row: int) -> str | None:
    """Whether a row is the "count" or the "sum" of those above, perhaps rounded afterwards."""
    n = next((n for n in range(row - 3, row + 1) if (x[row] == n).all()), 0)
    # A white image is no count: a count is like no sample, or else their mean follows it.
    if n and (n not in x[:n] or np.isclose(x[row + 1 :], x[:n].mean(0)).all(1).any()):
        return "count"
    size = abs(sums := x[:row].sum(0)).max()
    units = [np.isclose(x[-12:].round(k), x[-12:], 1e-7, 0).all(0) / 10**k for k in range(7)]
    rounding = np.minimum(1.5 * row**0.5 * np.max(units, axis=0), 0.05 * size)  # Five deviations.
    if (abs(x[row] - sums) < rounding + 1e-5 * size).all() and (x[:row] != 0).sum(0).max() > 5:
        return "sum" if row == len(x) - 1 or size > 2 * abs(x[:row]).max() else None


def _without_summary(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out last rows named Total, Mean, then 25% and so on, and refuse a total elsewhere."""
    index = cells.index.set_names([None] * cells.index.nlevels).to_frame()
    texts = [
        x.astype(str) for part in (index, cells) for _, x in part.items() if x.dtype.kind == "O"
    ]
    is_summary, is_total = np.zeros((2, len(cells)), bool)
    for text in texts:  # A name that repeats, such as "average", is a class of samples.
        is_summary |= np.array(text.str.fullmatch(_SUMMARY) & ~text.duplicated(keep=False))
        is_summary |= np.array(text.str.fullmatch(r"[\d.]+%")) & (is_summary.cumsum() > 0)
        is_total |= np.array(text.str.fullmatch(_TOTAL))
    is_sample = ~np.logical_and.accumulate(is_summary[::-1])[::-1]
    if (misplaced := np.flatnonzero(is_total & is_sample)).size:
        raise ValueError(f"{_row(cells, misplaced[0])} is named as a total; remove or rename it")
    return cells.loc[is_sample]


def _row(cells: pd.DataFrame, row: int) -> str:
    return f"{'line' if cells.index.name == 'line' else 'row'} {cells.index[row]}"
