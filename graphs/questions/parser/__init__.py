"""The rule-based question parser. It extracts topics, names and periods, and reports every unknown word."""
