"""Values computed independently of this package, in mpmath or by dense quadrature."""

import csv
from pathlib import Path


def read(name):
    """The rows of tests/reference/NAME.csv, with numbers as floats."""
    with (Path(__file__).parent / "reference" / f"{name}.csv").open() as file:
        return [{key: _number(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def _number(cell):
    try:
        return float(cell)
    except ValueError:
        return cell
