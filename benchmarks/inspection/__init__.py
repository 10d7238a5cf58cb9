"""Benchmarks of inspections on generated fleets, with simulated and real adapters."""
