"""Resolves alerts that name a Kubernetes object, without falling back to other labels if the object was deleted."""

from graphs.models.kubernetes.pods import PodObject
from graphs.models.kubernetes.workloads import AutoscalerObject, BudgetObject
from graphs.models.run import TargetResolution
from graphs.targets.alerts import exporters
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, build_resolution, gather_lists
from graphs.targets.owners import KINDS_BY_NAME, resolve_object, resolve_owners, resolve_workload_name
from graphs.targets.services import resolve_selector_with_pods, resolve_service


def find_named_workload(labels: AlertLabels) -> tuple[str, str] | None:
    """Return the kind and the name of the workload that `labels` name."""
    for kind, keys in names.OBJECTS.items():
        if name := labels.get_first(keys):
            return kind, name
    for kind_key, name_key in names.KIND_AND_NAME:
        if labels[kind_key].lower() in KINDS_BY_NAME and name_key in labels:
            return KINDS_BY_NAME[labels[kind_key].lower()], labels[name_key]
    if "name" in labels and ("argo-rollouts" in labels.scrape_target_text or "Rollout" in labels["alertname"]):
        return "Rollout", labels["name"]
    return None


async def resolve_workload_alert(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    if workload := find_named_workload(labels):
        kind, name = workload
        matches = await resolve_object(directory, kind, labels.namespace, name)
        # kube-prometheus also labels a Rollout as a Deployment.
        if not matches and kind == "Deployment" and "workload" in labels:
            matches = await resolve_object(directory, "Rollout", labels.namespace, name)
        return build_resolution(matches, f"{kind} {name}")
    if name := labels.get_first(names.WORKLOAD):
        return build_resolution(await resolve_workload_name(directory, labels.namespace, name), name)
    return None


async def resolve_related_object(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    """Resolve an alert about an autoscaler, disruption budget, volume claim or Endpoints object to its workload."""
    namespace = labels.namespace
    keda_name = f"keda-hpa-{labels['scaledobject']}" if "scaledobject" in labels else ""
    if name := labels.get_first(names.AUTOSCALER) or keda_name:
        autoscalers = await directory.find_objects(AutoscalerObject, namespace, name)
        matches = await gather_lists(
            resolve_object(directory, item.spec.scale_target_ref.kind, item.namespace, item.spec.scale_target_ref.name)
            for item in autoscalers
        )
        return build_resolution(matches, f"HorizontalPodAutoscaler {name}")
    if name := labels.get_first(names.BUDGET):
        budgets = await directory.find_objects(BudgetObject, namespace, name)
        matches = await gather_lists(
            resolve_selector_with_pods(directory, budget.namespace, budget.spec.selector.requirements)
            for budget in budgets
            if budget.spec.selector
        )
        return build_resolution(matches, f"PodDisruptionBudget {name}")
    if name := labels.get_first(names.CLAIM):
        matches = await _resolve_volume_claim(directory, namespace, name)
        return build_resolution(matches, f"PersistentVolumeClaim {name}")
    is_endpoint_alert = "Endpoint" in labels["alertname"] and exporters.STATE_METRICS.search(labels.scrape_target_text)
    if is_endpoint_alert and (name := labels.get_first(("exported_endpoint", "endpoint"))) not in ("", "http"):
        return build_resolution(await resolve_service(directory, namespace, name), f"Service {name}")
    return None


async def reject_non_workload_alert(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    if exporters.is_pod_subject(labels) and exporters.POD_ALERT.search(labels["alertname"]):
        return None
    if object_label := next((key for key in names.NON_WORKLOAD if key in labels), None):
        return TargetResolution(problem=f"The alert is about a {object_label}, not about one workload.")
    if "name" in labels and (controller := exporters.CONTROLLER.search(f"{labels.scrape_target_text} {labels.pod}")):
        problem = f"The alert is about an object that {controller[0]} manages, not about a workload."
        return TargetResolution(problem=problem)
    return None


async def _resolve_volume_claim(directory: Directory, namespace: str | None, claim: str) -> list[TargetMatch]:
    claims = [] if namespace else await directory.find_metadata("PersistentVolumeClaim", None, claim)
    namespaces = [namespace] if namespace else [item.namespace for item in claims]
    pods = await gather_lists(directory.find_objects(PodObject, item) for item in namespaces)
    return await resolve_owners(directory, [pod for pod in pods if claim in pod.claim_names])
