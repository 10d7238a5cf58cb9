"""Resolves an object's name to the root of its owner chain, even if the object was deleted."""

import re
from collections.abc import Iterable

from graphs.errors import NotAllowedError
from graphs.models.cluster import GENERATED_NAME_CHARACTER, Target
from graphs.models.kubernetes import KubernetesObject
from graphs.models.kubernetes.base import ObjectReference
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, gather_lists

SERVING_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
BATCH_KINDS = ("CronJob", "Job")
WORKLOAD_KINDS = (*SERVING_KINDS, *BATCH_KINDS)
INDIRECT_OWNERS = ("Deployment", "Rollout", "CronJob")  # they manage pods only through a ReplicaSet or a Job
KINDS_BY_NAME = {kind.lower(): kind for kind in (*WORKLOAD_KINDS, "ReplicaSet", "Pod")}
MAX_POD_NAME_LENGTH = 63
HASHED_NAME = re.compile(rf"(.+)-{GENERATED_NAME_CHARACTER}{{6,10}}")
SCHEDULED_NAME = re.compile(r"(.+)-[0-9]{8,10}")
GENERATED_NAME = re.compile(rf"(.+)-{GENERATED_NAME_CHARACTER}{{5}}")


async def resolve_owner(directory: Directory, entry: KubernetesObject) -> list[TargetMatch]:
    """Return the root owner of `entry`, or an empty list for the pods and ReplicaSets of an unsupported controller."""
    owner = entry.owner
    if owner and owner.kind in ("ReplicaSet", "Job"):
        matches = await resolve_object(directory, owner.kind, entry.namespace, owner.name)
        return [TargetMatch(match.target, entry.labels) for match in matches]
    if owner and owner.kind in WORKLOAD_KINDS:
        return [TargetMatch(_build_target(entry.namespace, owner), entry.labels)]
    if entry.kind in WORKLOAD_KINDS or (entry.kind == "Pod" and (owner is None or owner.kind == "Node")):
        return [TargetMatch(_build_target(entry.namespace, entry), entry.labels)]
    return []


async def resolve_owners(directory: Directory, entries: Iterable[KubernetesObject]) -> list[TargetMatch]:
    return await gather_lists(resolve_owner(directory, entry) for entry in entries)


async def resolve_pods(directory: Directory, pods: Iterable[KubernetesObject]) -> list[TargetMatch]:
    """Return the workload that manages each of `pods`, or the pod itself if no supported workload manages it."""

    async def resolve_pod(pod: KubernetesObject) -> list[TargetMatch]:
        matches = [] if _is_outside_owner(pod) else await resolve_owner(directory, pod)
        return matches or [TargetMatch(_build_target(pod.namespace, pod), pod.labels)]

    return await gather_lists(map(resolve_pod, pods))


def _is_outside_owner(pod: KubernetesObject) -> bool:
    """Return whether `pod` belongs directly to one of INDIRECT_OWNERS, but does not match that owner's pod pattern.

    The owner's metric queries do not include such a pod.
    """
    if not pod.owner or pod.owner.kind not in INDIRECT_OWNERS:
        return False
    return not re.fullmatch(_build_target(pod.namespace, pod.owner).pod_pattern, pod.name)


async def resolve_object(directory: Directory, kind: str, namespace: str | None, name: str) -> list[TargetMatch]:
    if kind not in KINDS_BY_NAME.values():
        return []
    if entries := await directory.find_metadata(kind, namespace, name):
        return await (resolve_pods if kind == "Pod" else resolve_owners)(directory, entries)
    if kind == "Pod":
        return await _resolve_deleted_pod(directory, namespace, name)
    if kind == "ReplicaSet" and (hashed := HASHED_NAME.fullmatch(name)):
        searches = (resolve_object(directory, owner, namespace, hashed[1]) for owner in ("Deployment", "Rollout"))
        return await gather_lists(searches)
    if kind == "Job" and (scheduled := SCHEDULED_NAME.fullmatch(name)):
        return await resolve_object(directory, "CronJob", namespace, scheduled[1])
    return []


async def list_workloads(directory: Directory, namespace: str | None, name: str | None) -> list[KubernetesObject]:
    """Return the workloads of all kinds that match `namespace` and `name`.

    `NotAllowedError` for a batch kind is raised only if no workload of SERVING_KINDS is found.
    """
    denied_errors: list[NotAllowedError] = []

    async def list_kind(kind: str) -> list[KubernetesObject]:
        try:
            return await directory.find_metadata(kind, namespace, name)
        except NotAllowedError as error:
            if kind in SERVING_KINDS:
                raise
            denied_errors.append(error)
            return []

    entries = await gather_lists(map(list_kind, WORKLOAD_KINDS))
    if denied_errors and not any(entry.kind in SERVING_KINDS for entry in entries):
        raise denied_errors[0]
    return entries


async def resolve_workload_name(directory: Directory, namespace: str | None, name: str) -> list[TargetMatch]:
    return await resolve_owners(directory, await list_workloads(directory, namespace, name))


async def _resolve_deleted_pod(directory: Directory, namespace: str | None, pod_name: str) -> list[TargetMatch]:
    stem, _, suffix = pod_name.rpartition("-")
    if len(suffix) == 5 and (replica_sets := await directory.find_metadata("ReplicaSet", namespace, stem)):
        return await resolve_owners(directory, replica_sets)
    owners = [entry for entry in await list_workloads(directory, namespace, None) if _could_own_pod(entry, pod_name)]
    return await resolve_owners(directory, owners)


def _could_own_pod(workload: KubernetesObject, name: str) -> bool:
    if not name.startswith(workload.name[:50]) or not re.fullmatch(_build_target("", workload).pod_pattern, name):
        return False
    # Unless the name is truncated, require a complete hash or timestamp: web-db-x2k4p is not a pod of web.
    stem_pattern = {"Deployment": HASHED_NAME, "Rollout": HASHED_NAME, "CronJob": SCHEDULED_NAME}.get(workload.kind)
    return len(name) == MAX_POD_NAME_LENGTH or not stem_pattern or bool(stem_pattern.fullmatch(name.rpartition("-")[0]))


def _build_target(namespace: str, workload: KubernetesObject | ObjectReference) -> Target:
    return Target(namespace=namespace, kind=workload.kind, name=workload.name)
