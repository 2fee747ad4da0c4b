"""Roots and minima."""
