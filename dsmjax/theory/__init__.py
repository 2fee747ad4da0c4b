"""Predictions from the asymptotic equations. Never imports the simulator, its check."""

from . import paper as paper
