"""Predictions from the asymptotic equations. Never imports the simulator, its check."""
