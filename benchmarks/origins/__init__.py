"""Measure origin ranking on labelled incidents. docs/origins.md has the commands and the figures."""
