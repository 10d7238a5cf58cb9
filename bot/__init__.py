"""The application that connects the graphs to the adapters: CLI, server, store and views."""
