"""Searches and integrals over the errors."""
