"""Jaeger and Tempo adapters for sampling failed traces. Loading only the settings imports no HTTP client."""

lazy from aiohttp import ClientSession

from graphs.ports import Tracing
from integrations.traces.settings import TraceSettings
lazy from integrations.traces.jaeger import JaegerTracing
lazy from integrations.traces.tempo import TempoTracing

__all__ = ["TraceSettings", "connect_tracing"]


def connect_tracing(settings: TraceSettings, session: ClientSession) -> Tracing | None:
    """Return the adapter that `settings` configures, if any."""
    if settings.jaeger_url:
        return JaegerTracing(settings.jaeger_url, settings, session)
    return TempoTracing(settings.tempo_url, settings, session) if settings.tempo_url else None
