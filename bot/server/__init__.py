"""HTTP server: routes, webhook intake and health checks."""
