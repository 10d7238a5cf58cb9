"""Pure functions that render incidents as cards, text and JSON."""
