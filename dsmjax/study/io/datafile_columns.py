"""The options that settle a file's columns, and the advice that names them."""

import re
import shlex
from collections.abc import Sequence

from dsmjax.model.data.tables import SampleTable

from .datafile_text import CHOOSE_MARK, parse_table

Columns = Sequence[str | int]


class FileTable(SampleTable):
    """A table from text. The options are those of `read_samples`."""

    def __init__(
        self,
        content: bytearray,
        header: bool | None = None,
        drop: Columns | None = None,
        keep: Columns | bool | None = None,
        decimal: str | None = None,
    ) -> None:
        super().__init__(parse_table(content, header, decimal), decimal)
        self.dropped = self._find_all(drop)
        keeps_all = keep is True or (keep is None and drop is not None and not self.dropped)
        self.kept = range(len(self.names)) if keeps_all else self._find_all(keep or None)

    def how_to(self, action: str, column: int) -> str:
        earlier = self.dropped if action == "drop" else self.kept
        columns = [self._spell(index) for index in sorted({*earlier, column})]
        flags = " ".join(f"--{action} {shlex.quote(str(x))}" for x in columns)
        everything = " or keep=True (--keep-all)" * (action == "keep")
        return f"set {action}={columns} ({flags}){everything}"

    def why_not_a_number(self, cell: str) -> str | None:
        if not re.fullmatch(r"[-+]?(?=.*\d)[\d.]*[,.][\d.,]+([eE][-+]?\d+)?", cell):
            return None
        if self.decimal:
            return f"is not a number with the decimal mark {self.decimal!r}"
        return f"has a comma; {CHOOSE_MARK}" if "," in cell else None

    def _matches(self, column: str | int) -> set[int]:
        number = str(column).removeprefix("number=")
        named = {i for i, name in enumerate(self.names) if name == column}
        return named | {i for i in range(len(self.names)) if str(i + 1) == number}

    def _find_all(self, columns: Columns | int | None) -> list[int]:
        columns = [columns] if isinstance(columns, str | int) else columns
        return [] if columns is None else [self._find(column) for column in columns]

    def _find(self, column: str | int) -> int:
        found = sorted(self._matches(column))
        if not found:
            raise ValueError(f"has no column {column!r}; give a name, or 1 to {len(self.names)}")
        if len(found) > 1:
            choices = " or ".join(f"{self._spell(i)!r} for {self.describe(i)}" for i in found[:3])
            raise ValueError(f"{column!r} could mean several columns; write {choices}")
        return found[0]

    def _spell(self, index: int) -> str | int:
        """Names may be numbers too, so find a spelling that means this column alone."""
        spellings = index + 1, self.names[index], f"number={index + 1}"
        return next(x for x in spellings if x != "" and self._matches(str(x)) == {index})
