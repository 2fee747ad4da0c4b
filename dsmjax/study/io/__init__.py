"""Files of samples and of results."""
