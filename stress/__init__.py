"""Stress suites (crashes, replicas, alert storms, backend faults) that run the real server as a subprocess."""
