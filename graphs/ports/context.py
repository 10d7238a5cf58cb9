"""The dependencies that are passed to a graph run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, get_args, get_protocol_members, is_protocol

from graphs.cache import AsyncCache
from graphs.models.cluster import Target
from graphs.models.policy import Policy
from graphs.models.recording import Recording
from graphs.ports.knowledge import IncidentHistoryReader, RunbookSearcher
from graphs.ports.kubernetes import Cluster, KubernetesReader
from graphs.ports.ledger import Ledger
from graphs.ports.llm import LanguageModel
from graphs.ports.observability import LogStore, Metrics, Tracing
from graphs.ports.platform import Platform, PlatformReader

Clock = Callable[[], datetime]


@dataclass(frozen=True)
class ReadContext:
    """The dependencies of tools, questions, inspections and diagnoses. No port here may declare a write method."""

    platforms: Mapping[str, PlatformReader]  # by `KindTraits.platform`
    cluster: Cluster
    kubernetes: KubernetesReader
    metrics: Metrics
    clock: Clock
    policy: Policy
    log_store: LogStore | None = None
    tracing: Tracing | None = None
    cluster_label: str | None = None  # alerts with a different `cluster` label are not handled
    save_recording: Callable[[Recording], None] | None = None
    model: LanguageModel | None = None  # never used by the incident graph
    history: IncidentHistoryReader | None = None  # this and `runbooks` are used only by tools
    runbooks: RunbookSearcher | None = None
    cache: AsyncCache = None  # type: ignore[assignment]  # by default a new one, which copies of the context share

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", self.cache or AsyncCache(self.clock))

    def get_platform(self, target: Target) -> PlatformReader:
        return self.platforms[target.traits.platform]

    def to_read_context(self) -> ReadContext:
        return self


READ_PORTS: frozendict[str, type] = frozendict(
    (name, member)
    for name, annotation in ReadContext.__annotations__.items()
    for member in (annotation, *get_args(annotation))
    if is_protocol(member)
)


@dataclass(frozen=True)
class Context(ReadContext):
    """The dependencies of a run that may apply a fix."""

    platforms: Mapping[str, Platform]
    approvals: Callable[[Target], int] | None = None  # count per plan, 0 without approvers; None offers no fix
    ledger: Ledger | None = None  # set by the runner

    def get_platform(self, target: Target) -> Platform:
        return self.platforms[target.traits.platform]

    def to_read_context(self) -> ReadContext:
        """Return a `ReadContext` whose ports expose only the members of their read protocols."""
        values = {field.name: getattr(self, field.name) for field in fields(ReadContext)}
        views = {name: PortView(values[name], protocol) for name, protocol in READ_PORTS.items() if values[name]}
        values.update(views, platforms={name: PortView(port, PlatformReader) for name, port in self.platforms.items()})
        return ReadContext(**values)


class PortView:
    """A proxy that hides each attribute of `adapter` that `protocol` does not declare."""

    def __init__(self, adapter: object, protocol: type) -> None:
        self._adapter, self._protocol = adapter, protocol

    def __getattr__(self, name: str) -> Any:
        if name not in get_protocol_members(self._protocol):
            raise AttributeError(f"The protocol {self._protocol.__name__} has no member {name!r}.")
        return getattr(self._adapter, name)
