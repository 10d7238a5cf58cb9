"""A simulated cluster and its metrics, for the demo and the tests. It produces objects and samples, not findings."""
