"""Benchmarks of model cost, verifier accuracy and a local model server."""

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
