"""Numerical methods that know nothing of diffusion models."""
