"""The read-only checks of `triaged doctor`, one module per subject."""
