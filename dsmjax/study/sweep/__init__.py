"""Grids of parameters, computed in chunks."""
