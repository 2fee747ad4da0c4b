"""The core at complex ridges: gradient flow and the spectrum of U."""
