"""Alert ingestion, incident grouping and the graph runner."""
