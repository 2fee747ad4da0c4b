"""Find the table in text as people, spreadsheets, NumPy and R write it. pandas parses it."""

import csv
import io
import itertools
import math
import re
import statistics

import numpy as np
import pandas as pd

from dsmjax.execution.memory import require_memory
from dsmjax.model.data.tables import GROUPED, LABEL, MISSING, counts_up, to_number

CHOOSE_MARK = "set decimal (--decimal) to the file's decimal mark, ',' or '.'"
_QUOTED = re.compile(r'"(?<![^\s,;|]")(?:[^"]|"")*"')
_CAPTION = re.compile(r"^[\w ]+[:=]|[][()']")  # All but the names of "columns: ['a', 'b']"
_COMMENT = re.compile(r'[\s,;|"]*(sep=|#(?!N/A|[A-Z/0]+[!?]))')  # Unlike a spreadsheet's #REF!


def parse_table(content: bytearray, header: bool | None, decimal: str | None) -> pd.DataFrame:
    """The cells under their names, which may be empty, with line numbers as the index."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
    most_cells = sum(map(content.count, b"\t;|, \n"))
    require_memory(4 * len(content) + (80 if decimal == "," else 32) * most_cells, "this table")
    text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    text = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), text)
    lines = {i: x for i, x in enumerate(text.split("\n"), 1) if x.strip(' \t;|,"')}
    first_lines = list(itertools.islice((i for i in lines if not _COMMENT.match(lines[i])), 200))
    separator = _separator([lines[i] for i in first_lines])
    top = {i: _split(lines[i], separator) for i in first_lines}
    heading, start, names = _find_header(top, header, decimal, lines)
    body, width = _body(lines, start, separator), len(top[start])
    if heading:
        names = _names(top[heading], top[start], separator)
    if heading and not names:
        raise ValueError(
            f"the header on line {heading} has {len(top[heading])} columns, but line {start} has "
            f"{width}; name every column, and if the numbers have decimal commas, put a semicolon "
            "after each"
        )
    if decimal is None and separator == ";":
        _refuse_thousands_points({i: cells for i, cells in top.items() if i in body})
    # With decimal commas, pandas would take any point for a thousands separator.
    cells = _parse(body, separator, as_text=decimal == ",")
    if np.isinf(cells.select_dtypes(float).to_numpy()).any():  # The error quotes what was written.
        cells = _parse(body, separator, as_text=True)
    return cells.set_axis(pd.Index(body, name="line")).set_axis(names or [""] * width, axis=1)


def _body(lines: dict[int, str], start: int, separator: str) -> dict[int, str]:
    """The lines from `start`, without comments. pandas would pad a short one without a word."""
    bare = ((i, _QUOTED.sub("x", line)) for i, line in lines.items() if i >= start)
    widths = {i: len(x.split()) if separator == " " else x.count(separator) + 1 for i, x in bare}
    for i, width in widths.items():
        if width != widths[start] and not _COMMENT.match(lines[i]):
            raise ValueError(
                f"the rows are ragged: line {start} has {widths[start]} columns, "
                f"but line {i} has {width}"
            )
    return {i: lines[i] for i, width in widths.items() if width == widths[start]}


def _parse(lines: dict[int, str], separator: str, as_text: bool) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO("\n".join(lines.values()).encode()),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        dtype=object if as_text else None,
        na_filter=False,
        skipinitialspace=True,
        low_memory=False,
    )


def _separator(lines: list[str]) -> str:
    """The one that most lines use. The comma is last: beside another it is a decimal mark."""
    bare = (re.sub(r"^[-+\d.,eE]*\d( +[-+.,eE]*\d[-+\d.,eE]*)+$", "", x.strip()) for x in lines)
    votes = [next((x for x in "\t;|," if x in _QUOTED.sub("x", line)), " ") for line in bare]
    return statistics.mode(votes[::-1] or " ")


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _find_header(
    top: dict[int, list[str]], header: bool | None, decimal: str | None, lines: dict[int, str]
) -> tuple[int | None, int, list[str] | None]:
    """The header's line, the first sample's line, and any names in a comment above it."""
    filled = {i: sum(map(bool, cells)) for i, cells in top.items()}
    rows = [i for i, cells in top.items() if not _is_text(cells)]
    if not rows:
        raise ValueError("has no line of numbers")
    usual = statistics.mode(filled[i] for i in reversed(rows))
    full = next(i for i in rows if filled[i] >= usual)
    # Above the last line of text, short lines are titles even if they hold numbers.
    texts = [i for i in top if i < full and i not in rows]
    rows = [i for i in top if i > max(texts, default=0)]
    # A lone phrase is a title. Above two columns it may name one of decimal commas.
    texts = [i for i in texts if filled[i] > 1 or len(top[rows[0]]) <= 2]
    if texts:
        # Of several, one with a label's name is the header and the others hold units.
        heading = max(texts[::-1], key=lambda i: any(map(LABEL.fullmatch, top[i])))
        heading = heading if len(top[heading]) == len(top[texts[-1]]) else texts[-1]
        return (None, heading, None) if header is False else (heading, rows[0], None)
    names = _commented_names([x for i, x in lines.items() if i < rows[0]], len(top[rows[0]]))
    likeness = _like_a_header([top[i] for i in rows if len(top[i]) == len(top[rows[0]])], decimal)
    if header is None and likeness:
        raise ValueError(
            f"line {rows[0]} {likeness} like a header; set header=True (--header) if it is one, "
            "or header=False (--no-header) if it is a sample"
        )
    if header and (likeness or not names) and len(rows) > 1:
        return rows[0], rows[1], None
    return None, rows[0], names


def _is_text(cells: list[str]) -> bool:
    is_numbered_by_pandas = len(cells) > 2 and cells == ["", *map(str, range(len(cells) - 1))]
    return is_numbered_by_pandas or all(map(_is_name, filter(None, cells)))


def _is_name(cell: str) -> bool:
    is_value = cell.lower() in MISSING or not math.isnan(to_number(cell.replace(",", ".")))
    return any(map(str.isalpha, cell)) and not is_value


def _commented_names(above: list[str], width: int) -> list[str] | None:
    """`np.savetxt` writes its header as a comment, and with whatever separator it was given."""
    comments = [x.strip().removeprefix("#") for x in above[::-1] if x.strip().startswith("#")]
    lists = (y for x in comments for y in (_CAPTION.sub("", x), x))
    splits = (_split(x, _separator([x])) for x in lists if x)
    return next((names for names in splits if len(names) == width), None)


def _names(heading: list[str], first: list[str], separator: str) -> list[str] | None:
    """One for each cell of the first sample, if the header has that many."""
    used = max(i for i, cell in enumerate(first, 1) if cell)
    # R leaves its row names out of the header. But between commas, 1,5 may be one number.
    if len(heading) == used - 1 and (_is_name(first[0]) or first[0] == "1" and separator != ","):
        heading = ["", *heading]
    if len(heading) < used or any(heading[len(first) :]):
        return None
    return (heading + [""] * len(first))[: len(first)]


def _like_a_header(rows: list[list[str]], decimal: str | None) -> str | None:
    """What makes the first row look like column names, such as wavelengths, if anything does."""
    x = np.array([[to_number(cell, decimal) for cell in row] for row in rows], float)
    finite = np.isfinite(x)
    if (finite[1:].all(0) & list(map(_is_name, rows[0]))).any():
        return "has text above numbers"
    x = x[:, finite[0] & finite[-1]]
    x = x[np.isfinite(x).all(1)]
    if counts_up(x[0]) and not counts_up(x[-1]):
        return "counts up"
    if x.shape[1] > 2 and counts_up(-x[0]) and not counts_up(-x[-1]):
        return "counts down"
    distances = np.hypot.reduce(x - x[1:].mean(0), axis=1, initial=0) if len(x) > 10 else [0, 0]
    return "stands out" if distances[0] > 10 * max(distances[1:]) else None


def _refuse_thousands_points(rows: dict[int, list[str]]) -> None:
    """Where semicolons separate, 1.131 among small whole numbers may well mean 1131."""
    cells = [(i, j, x) for i, row in rows.items() for j, x in enumerate(row, 1)]
    cells = [cell for cell in cells if re.fullmatch(r"[-+\d.e]+", cell[2])]
    others = [cell for cell in cells if not re.fullmatch(r"[-+]?\d{1,3}", cell[2])]
    if 0 < len(others) < len(cells) and all(GROUPED[","].fullmatch(x) for *_, x in others):
        line, column, cell = others[0]
        raise ValueError(
            f"line {line}, column {column}: the point in {cell!r} may separate thousands; "
            + CHOOSE_MARK
        )
