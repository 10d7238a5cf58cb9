"""Restricts a `ReadContext` to some workloads. The ports enforce the restriction, so tools need no checks.

A call that names targets is allowed if all of them are visible. The result of a call that names no target is filtered
by owner, and a result without a known owner raises `OutOfScopeError`. A new port or method is therefore restricted by
default.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from graphs.cache import AsyncCache
from graphs.errors import OutOfScopeError
from graphs.models.calls import WorkloadListItem
from graphs.models.chart import ChartRequest
from graphs.models.cluster import Pod, Target, Workload
from graphs.models.diagnosis import Host
from graphs.models.history import PastVerdict
from graphs.models.kubernetes import KubernetesObject
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.kubernetes.nodes import NodeMetadata
from graphs.models.run import TargetResolution
from graphs.models.trends import PodListItem
from graphs.ports import Cluster, IncidentHistoryReader, Metrics, PlatformReader, ReadContext
from graphs.ports.context import READ_PORTS, PortView
from graphs.targets import Directory
from graphs.targets.owners import KINDS_BY_NAME, resolve_owners, resolve_pods

SHARED_PORTS = ("model", "runbooks")  # they hold no data of a workload
SHARED_METHODS = (
    # An inspection looks up only visible workloads in these results.
    Cluster.list_budgets_by_namespace,
    Cluster.list_lease_holders,
    Metrics.query_request_stats,
    Metrics.query_trend,
    IncidentHistoryReader.load_alert_names,  # called only for the incident in whose thread a question is asked
)


@dataclass(frozen=True, kw_only=True)
class ScopedContext(ReadContext):
    unrestricted: ReadContext
    is_visible: Callable[[Target], bool]


def restrict_context(context: ReadContext, is_visible: Callable[[Target], bool]) -> ReadContext:
    """Return a context whose ports reject, and omit from their results, each target that `is_visible` rejects."""
    context = context.to_read_context()
    scope_filter = _ScopeFilter(is_visible, Directory(context.kubernetes))
    values: dict[str, Any] = {field.name: getattr(context, field.name) for field in fields(ReadContext)}
    for name, protocol in READ_PORTS.items():
        if isinstance(port := values[name], Mapping):
            values[name] = {key: _RestrictedPort(adapter, protocol, scope_filter) for key, adapter in port.items()}
        elif port and name not in SHARED_PORTS:
            values[name] = _RestrictedPort(port, protocol, scope_filter)
    values["cache"] = AsyncCache(context.clock)  # the cache holds listings, so it must not be shared between scopes
    return ScopedContext(**values, unrestricted=context, is_visible=is_visible)


def get_diagnosis_context(context: ReadContext, target: Target) -> ReadContext:
    """Return the context in which to diagnose `target`, or raise `OutOfScopeError` if `target` is not visible.

    The returned context is unrestricted, because a diagnosis that cannot read the state of dependencies attributes the
    fault to the wrong workload. A verdict reads only the logs and events of `target`.
    """
    if not isinstance(context, ScopedContext):
        return context
    _require_visible(target, context.is_visible)
    return context.unrestricted


class _ScopeFilter:
    def __init__(self, is_visible: Callable[[Target], bool], directory: Directory) -> None:
        self._is_visible, self._directory = is_visible, directory
        self._listed_hosts: set[tuple[str, str]] = set()  # (namespace, name) of each host of a visible target

    async def call_method(
        self, declaration: object, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any
    ) -> Any:
        """Return the visible part of the result of `method`, which implements the protocol member `declaration`."""
        groups = (value if isinstance(value, list | tuple | set) else [value] for value in (*args, *kwargs.values()))
        targets = [target for group in groups for item in group if (target := _get_target(item))]
        for target in targets:
            _require_visible(target, self._is_visible)
        is_log_read = declaration is PlatformReader.fetch_log
        if is_log_read and args[:2] not in self._listed_hosts:
            raise OutOfScopeError(f"{args[0]}/{args[1]} is not a listed host of a visible target.")
        is_allowed = bool(targets) or is_log_read or declaration in SHARED_METHODS
        result = await method(*args, **kwargs)
        if isinstance(result, list):
            return [item for item in result if await self._is_item_visible(item, is_allowed)]
        if isinstance(result, dict):
            return {key: value for key, value in result.items() if await self._is_item_visible(key, is_allowed)}
        return result if result is None or await self._is_item_visible(result, is_allowed) else None

    async def _is_item_visible(self, item: object, is_call_allowed: bool) -> bool:
        if target := _get_target(item):
            return self._is_visible(target)
        match item:
            case ServiceObject():  # it only maps a name to workloads
                return True
            case KubernetesObject():  # it belongs to the root of its owner chain
                matches = await (resolve_pods if item.kind == "Pod" else resolve_owners)(self._directory, [item])
                return any(self._is_visible(match.target) for match in matches)
            case TargetResolution():
                return all(map(self._is_visible, filter(None, (item.target, *item.choices))))
        if not is_call_allowed:
            raise OutOfScopeError(f"Cannot determine which team a result of type {type(item).__name__} belongs to.")
        if isinstance(item, Pod | Host):
            self._listed_hosts.add((item.namespace, item.name))
        return True


class _RestrictedPort(PortView):
    def __init__(self, adapter: object, protocol: type, scope_filter: _ScopeFilter) -> None:
        super().__init__(adapter, protocol)
        self._scope_filter = scope_filter

    def __getattr__(self, name: str) -> Any:
        if not callable(attribute := super().__getattr__(name)):
            return attribute
        return partial(self._scope_filter.call_method, getattr(self._protocol, name), attribute)


def _require_visible(target: Target, is_visible: Callable[[Target], bool]) -> None:
    if not is_visible(target):
        raise OutOfScopeError(f"{target} belongs to another team.")


def _get_target(value: object) -> Target | None:
    """Return the workload or node that `value`, a port's argument or result, refers to, or None for other types."""
    match value:
        case Target():
            return value
        case Workload() | WorkloadListItem() | ChartRequest():
            return value.target
        case PodListItem(pod=pod):
            return pod.owner or Target(namespace=pod.namespace, kind="Pod", name=pod.name)
        case NodeMetadata():
            return Target(namespace="", kind="Node", name=value.name)
        case PastVerdict(workload=path):
            namespace, kind, name = f"/{path}".split("/")[-3:]
            return Target(namespace=namespace, kind=KINDS_BY_NAME.get(kind, "Node"), name=name)
    return None
