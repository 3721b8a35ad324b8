"""What everything served on the port shares: the host's settings, limits and response headers."""
