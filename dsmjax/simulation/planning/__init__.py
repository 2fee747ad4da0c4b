"""From a simulation's arguments to jobs that fit in memory."""
