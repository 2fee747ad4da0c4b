"""Statistics over seeds, for NumPy and JAX arrays alike."""

import math
from typing import Any


def standard_error(samples: Any, axis: int) -> Any:
    """Of the mean along `axis`. NaN if there is only one sample."""
    return samples.std(axis) / math.sqrt(samples.shape[axis] - 1 or math.nan)
