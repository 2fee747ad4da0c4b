"""The kinds of data. Each has mean 0 and variance 1 per coordinate, on average."""
