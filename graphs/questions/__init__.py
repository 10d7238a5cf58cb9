"""The read-only question graph, which routes a question to experts."""
