"""Pure functions that build a `Verdict` from a `Case`."""
