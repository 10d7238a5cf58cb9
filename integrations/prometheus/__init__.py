"""Prometheus adapter: PromQL builders and the query client."""
