"""A text table of numbers, as people, spreadsheets, pandas and R write it."""

import csv
import itertools
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from dsmjax.execution.memory import require_memory

_SEPARATORS = "\t;|,"  # The comma is last, because beside another it is a decimal mark.
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_BOOLEANS = {"false": 0, "true": 1}
_COMMENT = re.compile(r"sep=|#(?![A-Z/0]+[!?]?$)")  # Unlike a spreadsheet's #N/A or #DIV/0!
_GROUPED = {  # By decimal mark: a number with thousands separators.
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,[\d.,]+([eE][-+]?\d+)?")
_NOT_A_COORDINATE = re.compile(r"index|id|unnamed: 0|label|target|class", re.IGNORECASE)
_CHOOSE_MARK = "set decimal (--decimal) to the file's decimal mark, ',' or '.'"


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    """What the top of the file says about every row of numbers."""

    first: Row
    names: list[str]  # Empty where a column has none.
    kept: list[int]
    blank: list[int]  # Columns that only a stray separator made.

    def column(self, index: int) -> str:
        return f"column {index + 1}" + (f" ({self.names[index]!r:.30})" * bool(self.names[index]))


def read_csv(
    path: Path, header: bool | None, drop: Sequence[str | int] | None, decimal: str | None
) -> np.ndarray:
    """The table's numbers. The arguments are those of `read_samples`."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    try:
        with path.open(encoding="utf-8-sig") as file:
            separator = _separator(file)
            rows = _rows(file, separator)
            heading, first = _top(rows, header)
            heading = _with_row_names(heading, first, separator)
            rows = (
                row for row in rows if len(row.cells) == len(first.cells) or not _is_comment(row)
            )
            layout = _layout(heading, first, [drop] if isinstance(drop, str | int) else drop or ())
            count = path.stat().st_size / len(",".join(first.cells) + "\n")
            require_memory(16 * count * len(layout.kept), "a table of this length")
            top = [first, *itertools.islice(rows, 100)]
            if decimal is None and separator == ";":
                _refuse_thousands_points(top, layout)
            x = np.array([_numbers(row, layout, decimal) for row in itertools.chain(top, rows)])
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as CSV in UTF-8, .npy or .npz") from None
    except csv.Error as error:
        raise ValueError(f"is not a table ({error}); look for an unclosed quote") from None
    if header is None and heading is None and (likeness := _like_a_header(x)):
        raise ValueError(
            f"line {first.line} {likeness} like a header of numbers; "
            "set header (--header) if it is one, or header=False (--no-header) if it is a sample"
        )
    if drop is None:
        _refuse_labels(x, layout)
    return x


def _separator(file: TextIO) -> str:
    """The separator that most of the first lines use."""
    sample = [re.sub('"[^"]*"', "x", x) for x in itertools.islice(filter(str.strip, file), 25)]
    votes = [next((x for x in _SEPARATORS if x in line.strip()), " ") for line in reversed(sample)]
    file.seek(0)
    return statistics.mode(votes or " ")


def _rows(file: TextIO, separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    lines = (line.strip() + "\n" for line in file) if separator == " " else file
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return (Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def _top(rows: Iterator[Row], header: bool | None) -> tuple[Row | None, Row]:
    """Pass any comments and titles. Returns the header, if there is one, and the first sample."""
    heading, passed = None, []
    for row in rows:
        filled = [cell.strip() for cell in row.cells if cell.strip()]
        if _is_comment(row):
            continue
        is_text = all(map(_is_name, filled))
        is_pandas = row.cells == ["", *map(str, range(len(row.cells) - 1))] and len(filled) > 1
        if heading is None and header or header is None and (is_text or is_pandas):
            heading = row
            passed.append(row)
        else:
            # A lone phrase is a title. Above two columns it may name one of decimal commas.
            is_title = heading and len(heading.cells) == 1 and len(row.cells) > 2 and not header
            return None if is_title else heading, row
    if len(passed) > 1:
        line, cells = passed[1]
        raise ValueError(f"has no line of numbers; line {line} starts with {cells[0]!r:.40}")
    raise ValueError("has no line of numbers")


def _is_comment(row: Row) -> bool:
    return bool(_COMMENT.match(next(filter(None, map(str.strip, row.cells)))))


def _with_row_names(heading: Row | None, first: Row, separator: str) -> Row | None:
    """R's `write.table` leaves its column of row names out of the header."""
    name = first.cells[0].strip()
    # Between commas, 1,5 may be one number.
    is_row_name = _is_name(name) or (name == "1" and separator != ",")
    if heading and is_row_name and len(heading.cells) == _filled_width(first) - 1:
        return heading._replace(cells=["", *heading.cells])
    return heading


def _is_name(cell: str) -> bool:
    is_value = cell.lower() in _MISSING or not math.isnan(_number_or_nan(cell.replace(",", ".")))
    return any(map(str.isalpha, cell)) and not is_value


def _layout(heading: Row | None, first: Row, drop: Sequence[str | int]) -> Layout:
    width = len(first.cells)
    names = [""] * width
    if heading:
        if _filled_width(heading) > width or len(heading.cells) < _filled_width(first):
            raise ValueError(
                f"the header on line {heading.line} has {len(heading.cells)} columns, but line "
                f"{first.line} has {width}; name every column, and if the numbers have decimal "
                "commas, separate them with semicolons"
            )
        names = [name.strip() for name in heading.cells + names][:width]
    # A gap at either end of the first row is padding, unless it has a name.
    used = [i for i in range(width) if names[i] or first.cells[i].strip()]
    blank = [i for i in range(width) if not used[0] <= i <= used[-1]]
    dropped = {_find(column, names) for column in drop}
    if not names[0] and all(names[1:]) and width > 1:  # The row names of pandas and R.
        dropped.add(0)
    kept = [i for i in range(width) if i not in dropped and i not in blank]
    if not kept:
        raise ValueError("has no column left after drop")
    return Layout(first, names, kept, blank)


def _filled_width(row: Row) -> int:
    return max(i for i, cell in enumerate(row.cells, 1) if cell.strip())


def _find(column: str | int, names: list[str]) -> int:
    if column and column in names:
        return names.index(str(column))
    if str(column).isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise ValueError(f"has no column {column!r} to drop; give a name, or 1 to {len(names)}")


def _numbers(row: Row, layout: Layout, decimal: str | None) -> np.ndarray:
    if len(row.cells) != len(layout.names):
        raise ValueError(
            f"the rows are ragged: line {layout.first.line} has {len(layout.names)} columns, "
            f"but line {row.line} has {len(row.cells)}"
        )
    for index in layout.blank:
        if row.cells[index].strip():
            raise _bad_cell(layout.first, index, layout, decimal)
    cells = [row.cells[index] for index in layout.kept]
    if decimal:
        cells = [_with_point(cell.strip(), decimal) for cell in cells]
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([_number_or_nan(cell) for cell in cells])
    if not np.isfinite(values).all():
        raise _bad_cell(row, layout.kept[np.isfinite(values).argmin()], layout, decimal)
    return values


def _with_point(cell: str, decimal: str) -> str:
    """The plain form of a number that has the `decimal` mark."""
    other = "," if decimal == "." else "."
    if other in cell and not _GROUPED[decimal].fullmatch(cell):
        return "nan"
    return cell.replace(other, "").replace(decimal, ".")


def _number_or_nan(cell: str) -> float:
    try:
        return float(_BOOLEANS.get(cell.strip().lower(), cell.replace("−", "-")))
    except ValueError:
        return math.nan


def _bad_cell(row: Row, index: int, layout: Layout, decimal: str | None) -> ValueError:
    cell = row.cells[index].strip()
    if cell.lower() in _MISSING:
        problem = "is a missing value; fill it or remove that line"
    elif math.isinf(_number_or_nan(cell)):
        problem = "is not finite; replace it or remove that line"
    elif decimal is None and _COMMA_NUMBER.fullmatch(cell):
        problem = f"has a comma; {_CHOOSE_MARK}"
    elif decimal and _with_point(cell, decimal) == "nan":
        problem = f"is not a number with the decimal mark {decimal!r}"
    else:
        problem = f"is not a number; correct it, or set drop=[{index + 1}] (--drop {index + 1})"
        if row is layout.first and not any(layout.names):
            problem += ", or header=True (--header) if that line names the columns"
    return ValueError(f"line {row.line}, {layout.column(index)}: {cell!r:.40} {problem}")


def _refuse_thousands_points(rows: list[Row], layout: Layout) -> None:
    """Where semicolons separate, 1.131 among small whole numbers may well mean 1131."""
    whole = [row for row in rows if len(row.cells) == len(layout.names)]
    cells = [(row, i, row.cells[i].strip()) for row in whole for i in layout.kept]
    others = [cell for cell in cells if not re.fullmatch(r"[-+]?\d{1,3}", cell[2])]
    if 0 < len(others) < len(cells) and all(_GROUPED[","].fullmatch(x) for *_, x in others):
        row, index, cell = others[0]
        raise ValueError(
            f"line {row.line}, {layout.column(index)}: the point in {cell!r} may separate "
            f"thousands; {_CHOOSE_MARK}"
        )


def _like_a_header(x: np.ndarray) -> str | None:
    """What makes the first row look like column names, such as wavelengths, if anything does."""
    if _counts_up(x[0]) and not _counts_up(x[-1]):
        return "counts up"
    if x.shape[1] > 2 and _counts_up(x[0, ::-1]) and not _counts_up(x[-1, ::-1]):
        return "counts down"
    if len(x) > 10:
        distances = np.linalg.norm(x[:1000] - x[1:1000].mean(0), axis=1)
        if distances[0] > 10 * distances[1:].max():
            return "stands out"
    return None


def _counts_up(values: np.ndarray) -> bool:
    """Whether the values rise throughout, in a way too regular or too long for chance."""
    steps = np.diff(values)
    is_regular = len(values) >= 3 and np.allclose(steps, steps[0])
    return bool((steps > 0).all() and (is_regular or len(values) >= 8 or [*values] == [0, 1]))


def _refuse_labels(x: np.ndarray, layout: Layout) -> None:
    """One column of row numbers would outweigh all the others in the covariance."""
    first = x[:, 0]
    is_index = len(x) > 2 and (_counts_up(first) or (np.diff(np.sort(first)) == 1).all())
    for index in layout.kept:
        if _NOT_A_COORDINATE.fullmatch(layout.names[index]) or is_index:
            raise ValueError(
                f"{layout.column(index)} looks like an index or a label; set drop=[{index + 1}] "
                f"(--drop {index + 1}) to leave it out, or drop=[] (--keep-all) if it is data"
            )
