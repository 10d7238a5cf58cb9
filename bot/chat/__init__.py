"""Chat commands, authorization and idempotent message publishing."""
