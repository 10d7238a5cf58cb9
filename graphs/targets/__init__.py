"""Resolves a name or alert labels to a workload or node. An ambiguous match is reported, never guessed."""

from graphs.errors import BackendError, OutOfScopeError
from graphs.models.rbac import GITOPS_WARNING, build_rules
from graphs.models.run import Subject, TargetResolution
from graphs.ports import KubernetesReader, ReadContext
from graphs.targets.alerts import list_alert_pods, resolve_labels
from graphs.targets.alerts.routing_key import compute_routing_key, specialize_target
from graphs.targets.directory import Directory
from graphs.targets.names import resolve_name

__all__ = [
    "Directory",
    "compute_routing_key",
    "list_alert_pods",
    "resolve_subject",
    "resolve_target",
    "specialize_target",
]

RBAC_RULES = (
    *build_rules("get list", "", "pods services persistentvolumeclaims"),
    *build_rules("get list", "", "nodes", is_namespaced=False),
    *build_rules("get list", "apps", "deployments statefulsets daemonsets replicasets"),
    *build_rules("get list", "batch", "jobs cronjobs"),
    *build_rules("get list", "autoscaling", "horizontalpodautoscalers"),
    *build_rules("get list", "policy", "poddisruptionbudgets"),
    *build_rules("get list", "networking.k8s.io", "ingresses"),
    *build_rules("get list", "argoproj.io", "rollouts", warning=GITOPS_WARNING),
)


async def resolve_subject(
    context: ReadContext, subject: Subject, directory: Directory | None = None
) -> TargetResolution:
    """Resolve `subject` on the first additional platform that recognizes it, falling back to Kubernetes.

    Kubernetes lookups use `directory` if it is given.
    """
    for platform in context.platforms.values():
        try:
            if platform.resolve_target and (resolution := await platform.resolve_target(subject)):
                return resolution
        except BackendError as error:
            return TargetResolution(problem=str(error), reason="lookup_failed")
    return await resolve_target(subject, directory or context.kubernetes, context.cluster_label)


async def resolve_target(
    subject: Subject, source: KubernetesReader | Directory, own_cluster: str | None
) -> TargetResolution:
    """Resolve `subject`. Pass a `Directory` as `source` to share lookups between calls."""
    directory = source if isinstance(source, Directory) else Directory(source)
    try:
        if subject.target:
            directory.resolve_namespace(subject.target.namespace)
            return TargetResolution(target=subject.target)
        if subject.name is not None:
            return await resolve_name(subject.name, directory)
        return await resolve_labels(subject.labels, directory, own_cluster)
    except OutOfScopeError as error:
        return TargetResolution(problem=str(error))
    except BackendError as error:
        return TargetResolution(problem=str(error), reason="lookup_failed")
