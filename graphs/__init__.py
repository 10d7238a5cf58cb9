"""The incident graph and its decision logic. This package performs no network I/O."""
