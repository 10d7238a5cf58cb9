"""Planning, locking, execution and verification of a fix."""
