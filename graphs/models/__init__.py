"""The data types passed between graph nodes. Checkpoints store them under the keys of `CHECKPOINT_TYPES`."""
