"""Constructs and connects every object. CLI commands import `backends` without loading the server."""
