"""A progress bar that appears only once the work has taken a while."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
) -> Iterator[T]:
    """Yield the `parts`, and count the `size` of each from `done` up to `total`."""
    parts, started = iter(parts), None
    for part in parts:
        yield part
        started = started or time.monotonic()  # The first part's time is mostly compilation.
        done += size(part)
        if show and done < total and time.monotonic() - started > QUIET_SECONDS:
            from tqdm import tqdm

            options = {"unit": f" {unit}", "unit_scale": total >= 1000, "leave": False}
            with tqdm(desc=name, total=total, initial=done, **options) as bar:  # pyright: ignore[reportArgumentType, reportCallIssue]
                for later in parts:
                    bar.update(size(later))
                    yield later
