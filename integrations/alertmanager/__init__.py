"""Alertmanager adapter for creating and expiring silences."""

from integrations.alertmanager.settings import AlertmanagerSettings

__all__ = ["AlertmanagerSettings"]
