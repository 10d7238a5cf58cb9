"""Pure functions that derive symptoms from observations and build the `Case` that causes and guards evaluate."""
