"""The collectors that only the guards of actions need."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphs.actions import replacement, scheduling
from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.errors import BackendError
from graphs.models.admission import Admission
from graphs.models.cluster import Quota, Resources, Workload
from graphs.models.controllers import Application, GitOps
from graphs.models.diagnosis import Observations
from graphs.models.rbac import GITOPS_WARNING, build_rules
from graphs.models.writes import Permission
from graphs.ports import ReadContext

# Without the optional rules, an eviction is offered with a warning, and never for the last serving pod.
ADMISSION_WARNING = "so it cannot tell whether a replacement pod would be admitted"
ADMISSION_RULES = (
    *build_rules("get", "", "pods services persistentvolumeclaims"),
    *build_rules("get", "", "namespaces", is_namespaced=False, warning=ADMISSION_WARNING),
    *build_rules("get", "", "serviceaccounts", warning=ADMISSION_WARNING),
    *build_rules("list", "", "limitranges", warning=ADMISSION_WARNING),
    *build_rules("list", "discovery.k8s.io", "endpointslices", warning=ADMISSION_WARNING),
    *build_rules("get", "scheduling.k8s.io", "priorityclasses", is_namespaced=False, warning=ADMISSION_WARNING),
    *build_rules("get", "node.k8s.io", "runtimeclasses", is_namespaced=False, warning=ADMISSION_WARNING),
    *build_rules(
        "list",
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations validatingwebhookconfigurations "
        "validatingadmissionpolicies validatingadmissionpolicybindings",
        is_namespaced=False,
        warning=ADMISSION_WARNING,
    ),
)
APPLICATION_RULES = (
    *build_rules("get list", "argoproj.io", "applications", warning=GITOPS_WARNING),
    *build_rules("get", "kustomize.toolkit.fluxcd.io", "kustomizations", warning=GITOPS_WARNING),
    *build_rules("get", "helm.toolkit.fluxcd.io", "helmreleases", warning=GITOPS_WARNING),
)


def build_permission_collector(permission: Permission) -> CaseCollector[str]:
    """Return a collector whose result is the reason why RBAC denies a write of `permission`, or None if allowed."""

    async def fetch_blocker(context: ReadContext, case: Case) -> str | None:
        autoscaler_name = case.observations.autoscaler.name if case.observations.autoscaler else None
        return await context.get_platform(case.target).check_permissions(permission, case.target, autoscaler_name)

    return Collector("permission_blocker", "rights", str, fetch_blocker, platform=None)


def build_admission_collector(get_workload: Callable[[Case], Workload]) -> CaseCollector[Admission]:
    """Return a collector of the admission inputs for a new pod of the workload that `get_workload` returns."""

    async def fetch_admission(context: ReadContext, case: Case) -> Admission:
        newest = max(case.diagnosis.pods, key=lambda pod: pod.created_at, default=None)
        with_policies = any(replacement.is_last_serving_pod(case, host.uid) for host in case.suspect_hosts[:1])
        return await context.cluster.read_admission(get_workload(case), newest.name if newest else None, with_policies)

    return Collector("admission", "admission", Admission, fetch_admission, ADMISSION_RULES)


def build_application_collector(get_gitops: Callable[[Case], GitOps | None]) -> CaseCollector[Application]:
    """Return the collector of the sync policy of the controller that `get_gitops` returns."""

    async def fetch_application(context: ReadContext, case: Case) -> Application | None:
        if not (gitops := get_gitops(case)):
            return None
        try:
            return await context.cluster.read_application(gitops)
        except BackendError:
            if gitops.is_confirmed:
                raise
            return None  # any Helm chart may set this label, so Argo CD permissions are not required

    return Collector("application", "application", Application, fetch_application, APPLICATION_RULES)


async def _fetch_capacity(context: ReadContext, case: Case) -> Observations:
    """Return the resource requests by node, and the scheduled pods if a topology rule may select other workloads."""
    node_requests = await context.cluster.fetch_node_requests()
    if not scheduling.counts_other_pods(case):
        return Observations(node_requests=node_requests)
    scheduled_pods = await context.cluster.list_scheduled_pods(case.target.namespace)
    return Observations(node_requests=node_requests, scheduled_pods=tuple(scheduled_pods))


ADMISSION = build_admission_collector(lambda case: case.workload)
QUOTAS: CaseCollector[Sequence[Quota]] = Collector(
    "quotas",
    "quotas",
    Sequence[Quota],
    lambda context, case: context.cluster.list_quotas(case.target.namespace),
    build_rules("get list", "", "resourcequotas"),
)
CAPACITY: CaseCollector[dict[str, Resources]] = Collector(
    "node_requests", "requested", dict[str, Resources], _fetch_capacity, build_rules("list", "", "pods")
)
# `CAPACITY` lists every pod of the cluster, which is unnecessary if the pods can return to their own nodes.
CAPACITY_IF_PODS_MOVE = replace(
    CAPACITY,
    title="capacity if pods move",
    is_needed=lambda case: scheduling.counts_other_pods(case) or not scheduling.can_return_to_own_nodes(case),
)
