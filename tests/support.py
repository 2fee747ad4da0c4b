"""Random points and probes that several test files use."""

import contextlib

import jax
import numpy as np

SUPPORTED = {
    "t": (1e-6, 10),
    "psi_D": (1e-3, 1),
    "psi_n": (1e-3, 1e5),
    "psi_p": (1e-3, 1e5),
    "lam": (1e-10, 100),
}


def log_uniform(seed, count, ranges=SUPPORTED):
    rng = np.random.default_rng(seed)
    return {name: np.exp(rng.uniform(*np.log(ends), count)) for name, ends in ranges.items()}


@contextlib.contextmanager
def compilations():
    """Yields a list that grows whenever JAX lowers a program for compilation."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
