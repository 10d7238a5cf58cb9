"""The subgraph of the call graph that is reachable from one workload."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from graphs.collectors.calls.name_resolver import ServiceNameResolver, parse_qualified_name
from graphs.models.calls import Call, WorkloadListItem
from graphs.models.cluster import Workload
from graphs.models.origins import SignalSeries
from graphs.models.policy import Policy, list_service_entries

MAX_SERVICES = 1000


class DependencyGraph:
    """The transitive dependencies of a workload, keyed by `namespace/name`, or by host outside the cluster."""

    def __init__(
        self, workload: Workload, resolver: ServiceNameResolver, observed_calls: Iterable[Call], policy: Policy
    ) -> None:
        self._resolver, self._policy, self._namespace = resolver, policy, workload.target.namespace
        self._observed_callees: dict[str, list[str]] = defaultdict(list)
        for caller, callee in observed_calls:
            for service in self._resolve_caller(caller):
                self._observed_callees[service].append(callee)
        self.root = str(workload.target)
        root = WorkloadListItem(target=workload.target, labels={}, hosts=workload.template.hosts, desired=0, ready=0)
        self.workloads: dict[str, WorkloadListItem] = {self.root: root}
        self.paths: dict[str, tuple[str, ...]] = {self.root: (self.root,)}  # shortest paths, in BFS order
        self.calls: list[Call] = []
        self._traverse_calls()

    def list_callees(self, service: str) -> list[WorkloadListItem]:
        callees = (callee for caller, callee in self.calls if caller == service)
        return [self.workloads[callee] for callee in callees if callee in self.workloads]

    def list_callers(self, service: str) -> tuple[str, ...]:
        return tuple(caller for caller, callee in self.calls if callee == service)

    @property
    def out_of_scope_callees(self) -> list[str]:
        """Return the workload's callees in namespaces that could not be listed."""
        names = [*self._list_declared_hosts(self.workloads[self.root]), *self._observed_callees.get(self.root, ())]
        qualified = filter(None, map(parse_qualified_name, names)) if self._resolver.scope else ()
        return sorted({f"{namespace}/{name}" for namespace, name in qualified if namespace != self._resolver.scope})

    def normalize_series(self, all_series: Sequence[SignalSeries]) -> Iterator[SignalSeries]:
        """Yield the items of `all_series` that belong to the graph's services and calls, relabelled with its keys."""
        for series in all_series:
            for service in self._resolve_caller(series.service):
                if caller := self.workloads.get(service):
                    callees = self._resolve_callee(series.callee, caller) if series.callee else {"": None}
                    known_callees = (callee for callee in callees if not callee or callee in self.paths)
                    yield from (replace(series, service=service, callee=callee) for callee in known_callees)

    def _traverse_calls(self) -> None:
        queue = deque([self.root])
        while queue:
            caller = queue.popleft()
            for callee, item in self._find_callees(self.workloads[caller]).items():
                if callee not in self.paths and len(self.paths) < MAX_SERVICES:
                    self.paths[callee] = (*self.paths[caller], callee)
                    if item:
                        self.workloads[callee] = item
                        queue.append(callee)
                if callee != caller and callee in self.paths:
                    self.calls.append(Call(caller, callee))

    def _find_callees(self, caller: WorkloadListItem) -> dict[str, WorkloadListItem | None]:
        """Return the callees of `caller` by key. An external host is included only if calls to it were observed."""
        callees: dict[str, WorkloadListItem | None] = {}
        for host in self._list_declared_hosts(caller):
            callees |= {str(item.target): item for item in self._resolver.resolve_host(host, caller.target.namespace)}
        for name in self._observed_callees.get(str(caller.target), ()):
            callees |= self._resolve_callee(name, caller)
        return callees

    def _list_declared_hosts(self, caller: WorkloadListItem) -> list[str]:
        entries = list_service_entries(self._policy.services, caller.target)
        return [*(name for entry in entries for name in entry.dependencies), *caller.hosts]

    def _resolve_caller(self, name: str) -> list[str]:
        matches = self._resolver.resolve_caller(name, self._namespace)
        return list(dict.fromkeys(str(item.target) for item in matches)) or [name]

    def _resolve_callee(self, name: str, caller: WorkloadListItem) -> dict[str, WorkloadListItem | None]:
        matches = self._resolver.resolve_callee(name, caller.target.namespace, caller.target.name)
        return {str(item.target): item for item in matches} if matches else {name: None}
