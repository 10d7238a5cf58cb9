"""Job dispatcher, worker pools and job handlers."""
