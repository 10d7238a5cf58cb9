"""Alerts of a custom prober, which identify the probed service by name instead of by address."""

import re

from graphs.models.run import TargetResolution
from graphs.targets import addresses
from graphs.targets.alerts import exporters
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, build_resolution, get_unique_targets
from graphs.targets.owners import resolve_object
from graphs.targets.services import resolve_service_or_workload

SYNTHETIC_ALERT = re.compile(r"probe(?!r)|synthetic|smoke.?test|(uptime|canary).?(check|test)|e2e", re.IGNORECASE)
SYNTHETIC_PROCESS = re.compile(r"\b(probe[rs]?|synthetics?|smoke-?tests?|uptime|e2e|(health-?)?checker)\b")
KUBELET_PROBE = re.compile(r"liveness|readiness|start.?up", re.IGNORECASE)


async def resolve_checked_service(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    """Resolve the service that a check label in `labels` names.

    Return None if the alert is not a prober's report about another service.
    """
    is_synthetic = bool(SYNTHETIC_ALERT.search(labels["alertname"]))
    keys = (*names.CHECK, "target", *names.SUBJECT_SERVICE, *names.SCRAPED_SERVICE) if is_synthetic else names.CHECK
    if not (is_synthetic or labels.get_first(keys)) or _is_about_reporter(labels) or _has_probed_address(labels):
        return None
    reporters = await _find_reporters(labels, directory)
    is_prober = is_synthetic or bool(SYNTHETIC_PROCESS.search(labels.process_text))
    for name in dict.fromkeys(labels[key].lower() for key in keys if key in labels):
        matches = await resolve_service_or_workload(directory, labels.namespace, name)
        if not matches and is_prober and reporters and not labels.get_first(names.SUBJECT_NAMESPACE):
            matches = await resolve_service_or_workload(directory, None, name)  # `namespace` is the prober's
        checked = [match for match in matches if match.target not in get_unique_targets(reporters)]
        if checked:
            # An application's own health check can name a dependency, so either workload may be at fault.
            return build_resolution(checked if is_prober else checked + reporters, f"the check {name}")
        if matches and name in (labels[key].lower() for key in names.CHECK):
            return None  # the check names its own reporter
    is_scraped_from_pod = exporters.is_pod_subject(labels) and labels.get_first(("job", *names.INSTANCE))
    if is_prober and reporters and is_scraped_from_pod:
        choices = tuple(get_unique_targets(reporters))
        problem = f"{choices[0]} reported this check, and no label names the workload that it checked."
        return TargetResolution(problem=problem, choices=choices)
    return None


def _is_about_reporter(labels: AlertLabels) -> bool:
    alert_name = labels["alertname"]
    return bool(
        exporters.POD_ALERT.search(alert_name)
        or exporters.is_scrape_target_alert(labels)
        or KUBELET_PROBE.search(f"{alert_name} {labels['probe_type']} {labels.get_first(names.CHECK)}")
        or exporters.KUBELET.search(labels["job"])
        or exporters.STATE_METRICS.search(labels["job"])
    )


def _has_probed_address(labels: AlertLabels) -> bool:
    """Return whether `labels` come from a blackbox prober or contain a probed address.

    `resolve_probe_alert` then takes precedence, because an address is more specific than a name.
    """
    is_blackbox = exporters.PROBER.search(labels.process_text) or "module" in labels
    return bool(is_blackbox) or any(addresses.is_named_address(labels[key]) for key in names.PROBED)


async def _find_reporters(labels: AlertLabels, directory: Directory) -> list[TargetMatch]:
    if labels.pod:
        return await resolve_object(directory, "Pod", labels.namespace, labels.pod)
    return await resolve_service_or_workload(directory, labels.namespace, labels["job"]) if labels["job"] else []
