"""Resolves a selector or a Service to workloads."""

import asyncio
import re

from graphs.models.cluster import Requirement, Selector
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.kubernetes.pods import REVISION_LABELS, UNFINISHED_POD_FIELDS, PodMetadata
from graphs.models.kubernetes.workloads import ReplicaSetObject, RevisionMetadata
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, gather_lists
from graphs.targets.owners import resolve_owners, resolve_workload_name

UNTEMPLATED_POD_SELECTOR = tuple(Requirement(key=key, operator="DoesNotExist") for key in REVISION_LABELS)


async def resolve_selector(directory: Directory, namespace: str | None, selector: Selector) -> list[TargetMatch]:
    """Return the workloads whose pod templates match `selector`.

    Templates are searched first because there are fewer templates than pods. Pods are listed only if no active template
    matches, as with labels that are set at runtime.
    """
    if not selector:
        return []
    query = ListQuery(namespace, selector)
    replica_sets, revisions = await asyncio.gather(
        directory.list_objects(ReplicaSetObject, query), directory.list_objects(RevisionMetadata, query)
    )
    active = [*(item for item in replica_sets if item.replicas), *(item for item in revisions if item.owner)]
    return await resolve_owners(directory, active or await _list_pods(directory, namespace, selector) or replica_sets)


async def _list_pods(directory: Directory, namespace: str | None, selector: Selector) -> list[PodMetadata]:
    return await directory.list_objects(PodMetadata, ListQuery(namespace, selector, UNFINISHED_POD_FIELDS))


async def resolve_selector_with_pods(
    directory: Directory, namespace: str | None, selector: Selector
) -> list[TargetMatch]:
    """Return the matches of `resolve_selector`, and the Jobs and bare pods that match `selector`."""

    async def resolve_untemplated_pods() -> list[TargetMatch]:
        pods = await _list_pods(directory, namespace, selector + UNTEMPLATED_POD_SELECTOR)
        return await resolve_owners(directory, pods)

    if not selector:
        return []
    return await gather_lists([resolve_selector(directory, namespace, selector), resolve_untemplated_pods()])


async def resolve_services(directory: Directory, services: list[ServiceObject]) -> list[TargetMatch]:
    return await gather_lists(resolve_selector(directory, service.namespace, service.selector) for service in services)


async def resolve_service(directory: Directory, namespace: str | None, name: str) -> list[TargetMatch]:
    return await resolve_services(directory, await directory.find_objects(ServiceObject, namespace, name))


async def resolve_service_or_workload(directory: Directory, namespace: str | None, name: str) -> list[TargetMatch]:
    services = await directory.find_objects(ServiceObject, namespace, name)
    if services and namespace:
        return await resolve_services(directory, services)
    service_namespaces = {service.namespace for service in services}
    matches = await resolve_workload_name(directory, namespace, name)
    matches = [match for match in matches if match.target.namespace not in service_namespaces]
    return await resolve_services(directory, services) + matches


async def resolve_upstream(directory: Directory, upstream: str) -> list[TargetMatch]:
    """Resolve `upstream`, a proxy's NAMESPACE-SERVICE-PORT name, to workloads.

    Each part may contain dashes, so `upstream` is compared with all Services.
    """
    text = re.sub(r"[._/]", "-", upstream.partition("@")[0].replace("_svc_", "_").replace(".pnum-", "."))
    ports = [
        (service, text.removeprefix(prefix))
        for service in await directory.find_objects(ServiceObject)
        if text.startswith(prefix := f"{service.namespace}-{service.name}-")
    ]
    declared = [service for service, port in ports if port in service.ports]
    likely = [service for service, port in ports if re.fullmatch(r"[0-9]{1,5}|https?|grpc|web", port)]
    return await resolve_services(directory, declared or likely)
