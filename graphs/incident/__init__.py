"""The incident graph: its state, nodes and edges."""
