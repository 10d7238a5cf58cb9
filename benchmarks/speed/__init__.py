"""Times every interface on the lab. `suite.py` lists the groups, and docs/performance.md describes the method."""
