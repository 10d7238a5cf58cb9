"""Read-only tools for other agents, served over the Model Context Protocol."""
