"""A progress bar that appears only once the work has taken a while."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

QUIET_SECONDS = 2.0


def with_progress(
    parts: Iterable[T],
    total: int,
    name: str,
    unit: str,
    *,
    size: Callable[[T], int] = lambda _: 1,
    done: int = 0,
    show: bool = True,
    at_once: bool = False,
) -> Iterator[T]:
    """Yield the `parts`, and count the `size` of each from `done` up to `total`.

    Show the bar `at_once` if even the first part is known to be long.
    """
    parts, started = iter(parts), None
    if not (show and at_once):
        for part in parts:
            yield part
            started = started or time.monotonic()  # The first part's time is mostly compilation.
            done += size(part)
            if show and done < total and time.monotonic() - started > QUIET_SECONDS:
                break
        else:
            return
    with _bar(desc=name, total=total, initial=done, unit=f" {unit}") as bar:
        for part in parts:
            bar.update(size(part))
            yield part


@contextlib.contextmanager
def _bar(**options: Any) -> Iterator[Any]:
    """One whose clock keeps running during a long part."""
    from tqdm import tqdm

    def tick() -> None:
        while not ended.wait(1):
            bar.refresh()

    ended, clock = threading.Event(), threading.Thread(target=tick, daemon=True)
    with tqdm(unit_scale=options["total"] >= 1000, leave=False, **options) as bar:
        clock.start()
        try:
            yield bar
        finally:
            ended.set()
            clock.join()
