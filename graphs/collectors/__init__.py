"""Collectors, which read from the backends. A failed collector is recorded as a gap and does not affect the others."""
