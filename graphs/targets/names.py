"""Resolves user-supplied names: `name`, `namespace/name`, `kind/name` or `namespace/kind/name`."""

import difflib
from contextlib import suppress

from graphs.errors import NotAllowedError
from graphs.formatting import truncate_text
from graphs.models.cluster import Target
from graphs.models.run import TargetResolution
from graphs.targets import owners
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, build_resolution, get_unique_targets
from graphs.targets.services import resolve_service

KIND_ALIASES = owners.KINDS_BY_NAME | {
    "deploy": "Deployment",
    "sts": "StatefulSet",
    "ds": "DaemonSet",
    "cj": "CronJob",
    "rs": "ReplicaSet",
    "po": "Pod",
    "node": "Node",
    "service": "Service",
    "svc": "Service",
}


async def resolve_name(text: str, directory: Directory) -> TargetResolution:
    *qualifiers, name = (part.strip() for part in text.strip(" \t\r\n`'\"").lower().split("/"))
    kind = KIND_ALIASES[qualifiers.pop()] if qualifiers and qualifiers[-1] in KIND_ALIASES else None
    namespace, display_name = "/".join(qualifiers) or None, truncate_text(text.strip(), 80)
    try:
        return await _search_name(directory, namespace, kind, name, display_name)
    except NotAllowedError:
        if namespace:
            raise
        # Many users can read only their own namespace.
        return await _search_name(directory, directory.reader.default_namespace, kind, name, display_name)


async def _search_name(
    directory: Directory, namespace: str | None, kind: str | None, name: str, display_name: str
) -> TargetResolution:
    search = _search_kind(directory, namespace, kind, name) if kind else _search_all_kinds(directory, namespace, name)
    if matches := await search:
        return build_resolution(matches, display_name)
    if kind == "Node":
        return TargetResolution(problem=f"No node is named {truncate_text(name, 80)}.")
    choices = await _suggest_similar_targets(directory, namespace, name)
    return TargetResolution(problem=f"No workload is named {display_name}.", reason="unknown_name", choices=choices)


async def _search_kind(directory: Directory, namespace: str | None, kind: str, name: str) -> list[TargetMatch]:
    if kind == "Node":
        nodes = await directory.find_metadata("Node", None, name)
        return [TargetMatch(Target(namespace="", kind="Node", name=node.name)) for node in nodes]
    if kind == "Service":
        return await resolve_service(directory, namespace, name)
    return await owners.resolve_object(directory, kind, namespace, name)


async def _search_all_kinds(directory: Directory, namespace: str | None, name: str) -> list[TargetMatch]:
    matches = await owners.resolve_workload_name(directory, namespace, name)
    if matches := matches or await resolve_service(directory, namespace, name):
        return matches
    if namespace is None:
        with suppress(NotAllowedError):  # reading nodes usually requires cluster-wide permissions
            if nodes := await _search_kind(directory, None, "Node", name):
                return nodes
    return await owners.resolve_object(directory, "Pod", namespace, name)


async def _suggest_similar_targets(directory: Directory, namespace: str | None, name: str) -> tuple[Target, ...]:
    entries = await owners.list_workloads(directory, namespace, None)
    entries = [entry for entry in entries if not (entry.owner and entry.owner.kind in owners.WORKLOAD_KINDS)]
    targets = get_unique_targets(await owners.resolve_owners(directory, entries))
    similar = difflib.get_close_matches(name[:253], {target.name for target in targets}, n=5, cutoff=0.7)
    suggestions = [target for target in targets if target.name in similar or (len(name) > 2 and name in target.name)]
    suggestions.sort(key=lambda target: similar.index(target.name) if target.name in similar else len(similar))
    return tuple(suggestions[:5])
