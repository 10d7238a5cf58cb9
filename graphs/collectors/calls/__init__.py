"""Dependency discovery, and ranking of the dependencies as origins of a fault."""
