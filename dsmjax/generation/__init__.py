"""Score networks, the reverse sampler, and measures of what it generates."""
