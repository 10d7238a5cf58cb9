"""Alert sources. A new source is a module listed in `FILES`, or an entry point in another package."""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from integrations.sources.source import BadPayloadError, Source, SourceSettings

__all__ = ["BadPayloadError", "Source", "SourceSettings", "load_sources"]

ENTRY_POINT_GROUP = "triaged.sources"
FILES = (  # each module defines `SOURCE`, which is served at /webhooks/MODULE
    "alertmanager",
    "grafana",
    "pagerduty",
    "datadog",
    "generic",
)


def load_sources() -> dict[str, Source]:
    """Return the built-in and plug-in sources by name. A plug-in's entry point is a plain function that translates a
    payload, so the plug-in need not import triaged."""
    plugins = {
        entry_point.name.lower(): _build_plugin_source(entry_point.load())
        for entry_point in entry_points(group=ENTRY_POINT_GROUP)
    }
    return plugins | {module_name: import_module(f"{__name__}.{module_name}").SOURCE for module_name in FILES}


def _build_plugin_source(translate: Callable[[Any], Any]) -> Source:
    return Source(lambda payload, settings: translate(payload))
