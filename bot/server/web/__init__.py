"""The read-only incident web pages."""
