"""Full-text search over a directory of Markdown runbooks."""
