"""Mend JAX's cache of compiled programs, which never replaces an entry that it cannot read."""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


def replace_damaged_entries() -> None:
    """From now on, answer JAX's warning by deleting the entry. JAX then writes a new one."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: object) -> None:
        if damaged := _UNREADABLE.match(str(message)):
            # The warning names only the function, so its other programs go too.
            folder = Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{glob.escape(damaged[1])}-*-cache"):
                    entry.unlink(missing_ok=True)
                return
        show(message, *details)  # pyright: ignore[reportArgumentType]

    warnings.showwarning = delete_or_show
