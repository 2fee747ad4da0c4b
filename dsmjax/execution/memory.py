"""Refuse a job that cannot fit in memory."""

import psutil


def require_memory(size: float, what: str, available: float | None = None) -> None:
    """Refuse a job of `size` bytes that cannot fit, by default in the free main memory."""
    if size < 2**26 and available is None:  # Asking the system costs more than a small job.
        return
    free = psutil.virtual_memory().available if available is None else available
    if size > free:
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free"
        )
