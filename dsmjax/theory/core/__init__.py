"""The one theory: modes, row types, the potential Φ, its root and the errors."""
