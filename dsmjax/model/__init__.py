"""What is studied: the noise schedule, the nonlinearities and the data."""
