"""Building and releasing nightring's own images."""
