"""Activations and folds: from a name or a function to the numbers that describe it."""
