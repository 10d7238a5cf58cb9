"""The nodes of the incident graph. Checkpoints store their registered names."""
