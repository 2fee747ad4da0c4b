"""Run the benchmarks on one device, and name it."""

import argparse
import importlib
import os
import sys

from .harness import describe_device, isolated

# A process inherits its parent's peak memory, so the suites that compute in this one come last.
SUITES = ("solver", "exact_score", "interfaces", "simulator", "complexity", "training")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; by default all")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")

    if arguments.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    # Several processes use the GPU in turn, so none may reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    description, _ = isolated(describe_device, arguments.device)
    if description is None:
        sys.exit("error: JAX finds no GPU; check the driver, and install 'jax[cuda13]' or similar")
    print(f"Device: {description}")
    for suite in arguments.suites or SUITES:
        importlib.import_module(f".{suite}", __package__).main(arguments.quick)


if __name__ == "__main__":
    main()
