"""Speed against the best alternatives. Run `python -m benchmarks --help`."""
