"""Measures the false negatives, false positives and speed of `graphs.masking.mask_secrets`."""
