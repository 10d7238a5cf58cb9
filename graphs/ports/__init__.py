"""The protocols that adapters implement, and the contexts that pass them to the graphs."""

from graphs.ports.context import Clock, Context, ReadContext
from graphs.ports.knowledge import IncidentHistoryReader, RunbookSearcher
from graphs.ports.kubernetes import Cluster, KubernetesReader
from graphs.ports.ledger import Ledger
from graphs.ports.llm import LanguageModel
from graphs.ports.observability import LogStore, Metrics, Tracing
from graphs.ports.platform import Platform, PlatformReader

__all__ = [
    "Clock",
    "Cluster",
    "Context",
    "IncidentHistoryReader",
    "KubernetesReader",
    "LanguageModel",
    "Ledger",
    "LogStore",
    "Metrics",
    "Platform",
    "PlatformReader",
    "ReadContext",
    "RunbookSearcher",
    "Tracing",
]
