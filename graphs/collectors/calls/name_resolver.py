"""Resolves a host name, a Service or a trace service name to workloads."""

import re
from collections import defaultdict
from collections.abc import Sequence

from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import matches_selector
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.policy import Policy, list_service_entries

DNS_NAMESPACES = ("kube-system", "openshift-dns")


def _strip_port(text: str) -> str:
    return re.sub(r"\.?(:\d+)?$", "", text.strip().lower(), count=1)


def parse_qualified_name(text: str) -> tuple[str, str] | None:
    """Return (namespace, name) if `text` is unambiguously cluster-local: `ns/name` or `[pod.]name.ns.svc…`."""
    namespace, slash, name = (text := _strip_port(text)).partition("/")
    if slash:
        return namespace, name
    parts = text.split(".")
    svc_index = parts.index("svc", 2) if "svc" in parts[2:] else None
    return (parts[svc_index - 1], parts[svc_index - 2]) if svc_index else None


class ServiceNameResolver:
    def __init__(
        self,
        workloads: Sequence[WorkloadListItem],
        services: Sequence[ServiceObject],
        policy: Policy,
        scope: str | None = None,
    ) -> None:
        self.scope = scope  # set if only this namespace could be listed
        self._services = {(service.namespace, service.name): service for service in services}
        self._services_by_ip = {ip: service for service in services for ip in service.ips}
        self._workloads_by_name: dict[tuple[str, str], list[WorkloadListItem]] = defaultdict(list)
        self._workloads_by_label: dict[tuple[str, str, str], list[WorkloadListItem]] = defaultdict(list)
        self._workloads_by_trace_name: dict[str, list[WorkloadListItem]] = defaultdict(list)
        self._namespaces: dict[str, set[str]] = defaultdict(set)
        for workload in workloads:
            target = workload.target
            self._workloads_by_name[target.namespace, target.name].append(workload)
            for key, value in workload.labels.items():
                self._workloads_by_label[target.namespace, key, value].append(workload)
            for entry in list_service_entries(policy.services, target):
                if entry.trace_name:
                    self._workloads_by_trace_name[entry.trace_name.lower()].append(workload)
        for namespace, name in (*self._services, *self._workloads_by_name):
            self._namespaces[name].add(namespace)

    def resolve_host(self, text: str, namespace: str) -> list[WorkloadListItem]:
        """Return the workloads that cluster DNS resolves `text` to in `namespace`. Also accepts `namespace/name`."""
        text = _strip_port(text)
        if service := self._services_by_ip.get(text):
            return self._list_service_backends(service)
        if qualified_name := parse_qualified_name(text):
            return self._resolve_name(*qualified_name)
        parts = text.split(".")
        if len(parts) == 1:
            return self._resolve_name(namespace, parts[0])
        if len(parts) > 2:
            return []
        is_pod = re.search(r"-\d+$", parts[0])  # of a StatefulSet, such as db-0.db
        return self._resolve_name(parts[1], parts[0]) or (self._resolve_name(namespace, parts[1]) if is_pod else [])

    def resolve_callee(self, text: str, namespace: str, caller: str = "") -> list[WorkloadListItem]:
        """Return the workloads that the callee name `text` refers to, in a call from `caller` in `namespace`.

        Names in traces have no namespace, so a match in another namespace is used only if it is unique.
        """
        if matches := self._workloads_by_trace_name.get(text.lower()) or self.resolve_host(text, namespace):
            return [workload for workload in matches if workload.target.namespace == namespace] or matches
        namespaces = self._namespaces.get(text.lower(), ())
        # A workload named `caller` in the other namespace may have made the call instead.
        if len(namespaces) != 1 or (only_namespace := next(iter(namespaces)), caller) in self._workloads_by_name:
            return []
        return self._resolve_name(only_namespace, text.lower())

    def resolve_caller(self, text: str, namespace: str) -> list[WorkloadListItem]:
        caller_namespace, _, name = text.rpartition("/")
        if caller_namespace:
            return self._workloads_by_name.get((caller_namespace, name), [])
        return self.resolve_callee(text, namespace)

    @property
    def dns_workloads(self) -> list[WorkloadListItem]:
        services = (item for item in self._services.values() if item.namespace in DNS_NAMESPACES and "53" in item.ports)
        return [workload for service in services for workload in self._list_service_backends(service)]

    def _resolve_name(self, namespace: str, name: str) -> list[WorkloadListItem]:
        service = self._services.get((namespace, name))
        backends = self._list_service_backends(service) if service else []
        return backends or self._workloads_by_name.get((namespace, name), [])

    def _list_service_backends(self, service: ServiceObject) -> list[WorkloadListItem]:
        if not service.selector:
            return []
        requirement = service.selector[0]
        candidates = self._workloads_by_label.get((service.namespace, requirement.key, requirement.values[0]), ())
        matches = [workload for workload in candidates if matches_selector(service.selector, workload.labels)]
        return [workload for workload in matches if workload.desired] or matches
