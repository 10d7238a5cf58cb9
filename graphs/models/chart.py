"""Types for the chart that is posted in an incident's thread."""

from datetime import datetime
from typing import Literal

from graphs.models.base import Model
from graphs.models.cluster import Target

ChartSignal = Literal["errors", "latency", "requests", "memory"]  # ratio, mean seconds, per pod per second, bytes
ChartPoints = tuple[tuple[datetime, float], ...]


class ChartMarker(Model):
    at: datetime
    label: str
    kind: Literal["deploy", "fix", "alert"]


class ChartRequest(Model):
    """The specification of a chart. Its samples are fetched only after the card is posted."""

    title: str
    target: Target
    signal: ChartSignal
    suspects: tuple[str, ...] = ()  # plotted against the other pods; if empty, the whole service is plotted
    start: datetime
    end: datetime
    markers: tuple[ChartMarker, ...] = ()


class ChartSeries(Model):
    """One aggregate series per group of pods. Without suspects, `others` is the whole service."""

    suspects: ChartPoints = ()
    others: ChartPoints = ()
    query: str = ""
