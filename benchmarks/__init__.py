"""Speed and accuracy benchmarks. `python -m benchmarks` times every interface."""
