"""Checks of the Kubernetes API server, the granted permissions and the visible workloads."""

from collections import Counter
from contextlib import aclosing
from typing import NamedTuple

from bot.cli.doctor.rbac_checks import check_fix_permissions, check_read_permissions
from bot.cli.doctor.result import DoctorResult
from bot.settings import KubernetesSettings
from graphs.errors import BackendError, NotAllowedError
from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.targets import Directory, resolve_target
from graphs.targets.matches import gather_lists
from graphs.targets.owners import SERVING_KINDS
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.reader import ApiReader

CONNECTION_REMEDY = (
    "`kubectl version` must reach the server from here. Check KUBECONFIG and kubernetes.context, or log in again."
)


class ClusterCheck(NamedTuple):
    results: list[DoctorResult]
    targets: list[Target]


async def check_cluster(settings: KubernetesSettings, workload_name: str | None, namespace: str | None) -> ClusterCheck:
    try:
        async with aclosing(KubernetesApi(settings.context, settings.timeout, settings.concurrency)) as api:
            if not (version := (await api.get_json("/version") or {}).get("gitVersion")):
                raise BackendError("The server at that address is not Kubernetes.")
            results, targets = await _check_access(api, settings, workload_name, namespace)
    except BackendError as error:
        text = f"{error} Rights and signals were not checked."
        return ClusterCheck([DoctorResult("fail", "Kubernetes", text, CONNECTION_REMEDY)], [])
    return ClusterCheck([DoctorResult("ok", "Kubernetes", f"{api.context}, {version}"), *results], targets)


async def _check_access(
    api: KubernetesApi, settings: KubernetesSettings, workload_name: str | None, namespace: str | None
) -> ClusterCheck:
    namespace = namespace or settings.namespace
    workload_results, targets = await _check_workloads(api, settings.namespace, workload_name, namespace)
    if workload_name and targets:
        namespace = targets[0].namespace or namespace
    results: list[DoctorResult] = []
    try:
        results += await check_read_permissions(api, namespace, is_namespace_scoped=bool(settings.namespace))
        namespaces = list(dict.fromkeys(target.namespace for target in targets))
        results += await check_fix_permissions(api, namespace, namespaces)
    except BackendError as error:
        remedy = "`kubectl auth can-i get pods` must answer yes or no."
        results.append(DoctorResult("fail", "Rights", str(error), remedy))
    return ClusterCheck([*results, *workload_results], targets)


async def _check_workloads(
    api: KubernetesApi, scope: str | None, workload_name: str | None, namespace: str | None
) -> ClusterCheck:
    if workload_name:
        resolution = await resolve_target(Subject(name=workload_name), ApiReader(api, scope), None)
        if resolution.target:
            return ClusterCheck([], [resolution.target])
        choices = ", ".join(target.path for target in resolution.choices)
        remedy = f"Did you mean: {choices}?" if choices else "Write it as NAMESPACE/NAME."
        return ClusterCheck([DoctorResult("fail", "Workloads", resolution.problem, remedy)], [])
    try:
        directory = Directory(ApiReader(api))
        entries = await gather_lists(directory.find_metadata(kind, namespace, None) for kind in SERVING_KINDS)
    except BackendError as error:
        is_forbidden = isinstance(error, NotAllowedError)
        remedy = "Name a namespace that you may read, with -n." if is_forbidden else CONNECTION_REMEDY
        return ClusterCheck([DoctorResult("fail", "Workloads", str(error), remedy)], [])
    if not entries:
        remedy = "Check the namespace and the kubeconfig's context."
        return ClusterCheck([DoctorResult("warn", "Workloads", "none found", remedy)], [])
    targets = [Target.model_validate(entry, from_attributes=True) for entry in entries]
    return ClusterCheck([], _interleave_by_namespace(targets))


def _interleave_by_namespace(targets: list[Target]) -> list[Target]:
    """Return `targets` in round-robin order by namespace, with the `kube-*` namespaces last.

    Any prefix of the result is therefore a sample across namespaces.
    """
    counts: Counter[str] = Counter()
    sort_keys = {}
    for target in sorted(targets, key=str):
        counts[target.namespace] += 1
        sort_keys[target] = (target.namespace.startswith("kube-"), counts[target.namespace])
    return sorted(sort_keys, key=lambda target: sort_keys[target])
