"""The model itself at finite d. Never imports the theory, which it checks."""
