"""The bot's own metrics and logging."""
