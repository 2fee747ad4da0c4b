"""Print to a pipe or a file, which may close early or lack some characters."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator


def escape_unencodable() -> None:
    """Windows redirects output in cp1252, which has no λ. Python does this for stderr itself."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """Typer would exit with status 1 on a closed pipe, which here means that points failed."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
