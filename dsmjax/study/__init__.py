"""Sweeps, files and plots, built on the theory and the simulator."""
