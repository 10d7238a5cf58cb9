"""Alertmanager's webhook. The other sources are translated to its payload format."""

from integrations.sources.source import Source

SOURCE = Source(lambda payload, settings: payload)
