"""Kubernetes adapter, which parses raw API JSON into minimal models."""
