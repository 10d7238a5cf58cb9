"""Guards on whether a workload's next pod would be created and would start. Each returns a blocker, or None."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

from graphs.actions.scheduling import get_pod_resources
from graphs.analysis.case import Case
from graphs.formatting import format_list, truncate_text
from graphs.models.admission import AdmissionRule
from graphs.models.cluster import ConfigMap, KubernetesEvent, PodTemplate, Workload, matches_selector

MAX_EVENT_AGE = timedelta(minutes=10)
SECRET_NOT_FOUND = re.compile(r'secrets? "([\w.-]+)" not found')


def check_new_pods(case: Case, evicted_uids: Collection[str] = ()) -> str | None:
    """Return a blocker if a pod of the current template would fail after the pods in `evicted_uids` are evicted."""
    observations, workload = case.observations, case.workload
    # Secrets are never read, but the kubelet reports one that it can no longer mount.
    pods = {pod.name: pod for pod in case.diagnosis.pods}
    for event in observations.events or ():
        is_recent = event.object_name in pods and case.now - event.at < MAX_EVENT_AGE
        if is_recent and event.reason == "FailedMount" and "not found" in event.message:
            return f"No new pod could start: {truncate_text(event.message, 200)}"
    since = max([case.now - MAX_EVENT_AGE, *(pod.created_at for pod in pods.values())])
    if failure := find_creation_failure(workload, observations.events or (), since):
        return f"No new pod can be created: {failure}"
    return (
        check_required_objects(case)
        or check_config_maps(workload.template, observations.config_maps)
        or check_secrets(case, workload.template)
        or check_webhooks(case, evicted_uids)
    )


def find_creation_failure(workload: Workload, events: Sequence[KubernetesEvent], since: datetime) -> str | None:
    """Return the API server's reason for rejecting a new pod of `workload`, or None.

    Only a Deployment has a condition with that reason, so FailedCreate `events` from `since` on are the fallback.
    """
    failures = (
        event.message
        for event in events
        if (event.object_name, event.reason) == (workload.target.name, "FailedCreate")
        and event.at >= since.replace(microsecond=0)
    )
    failure = workload.create_failure or next(failures, None)
    return truncate_text(failure, 400) if failure else None


def check_required_objects(case: Case) -> str | None:
    admission = case.observations.admission
    if not admission or not admission.missing_objects:
        return None
    return f"{format_list(admission.missing_objects)} is gone or being deleted, so no new pod could start."


def check_config_maps(template: PodTemplate, existing: Sequence[ConfigMap] | None) -> str | None:
    names = {config_map.name for config_map in existing or ()}
    missing = [name for name, is_required in template.config_maps.items() if is_required and name not in names]
    return f"ConfigMap {format_list(missing)} does not exist, so no new pod could start." if missing else None


def check_secrets(case: Case, template: PodTemplate) -> str | None:
    """Return a blocker if an event reports a Secret of `template` as missing and no Ready pod has started since.

    The event may belong to any pod in the namespace.
    """
    is_current = set(template.secrets) <= set(case.workload.template.secrets)
    start_times = (host.started_at for host in case.diagnosis.hosts if is_current and host.ready)
    since = max([case.now - MAX_EVENT_AGE, *start_times])
    for event in case.observations.events or ():
        if event.at > since and (match := SECRET_NOT_FOUND.search(event.message)) and match[1] in template.secrets:
            return f"Secret {match[1]} was not found for {event.object_name}, so no new pod could start."
    return None


def check_webhooks(case: Case, evicted_uids: Collection[str] = ()) -> str | None:
    """Return a blocker if a webhook that fails closed has no ready endpoint besides the pods in `evicted_uids`."""
    for rule in _list_matching_rules(case):
        if rule.fails_closed and rule.ready_endpoints is not None and set(rule.ready_endpoints) <= set(evicted_uids):
            state = "would have no ready endpoint left" if rule.ready_endpoints else "has no ready endpoint"
            service = f"its Service {rule.service} {state}"
            if rule.is_conditional:
                return f"A new pod may be refused: {rule.name} has match conditions, and {service}."
            return f"No new pod can be created: {rule.name} must admit it, and {service}."
    return None


def check_quotas(case: Case) -> str | None:
    """Return a blocker if a quota is already exceeded, because it then rejects even a replacement pod."""
    resources = get_pod_resources(case)
    for quota in case.observations.quotas or ():
        if exceeded := [name for name, amount in quota.remaining.items() if amount < -1e-9 and resources.get(name)]:
            return f"No new pod can be created: quota {quota.name} is already exceeded for {format_list(exceeded)}."
    return None


def is_last_serving_pod(case: Case, uid: str) -> bool:
    """Return whether the pod with `uid` is the only one that is Ready."""
    return [host.uid for host in case.diagnosis.hosts if host.ready] == [uid]


def check_last_serving_pod(case: Case, uid: str) -> str | None:
    """Return a blocker if `uid` is the only Ready pod and the start of its replacement cannot be verified.

    A failed replacement of the last Ready pod causes an outage. With other Ready pods, it only stops the fix.
    """
    if is_last_serving_pod(case, uid) and (reason := next(_list_unverified_conditions(case), None)):
        return f"This is the only pod that serves, and I cannot show that its replacement will start: {reason}."
    return None


def _list_unverified_conditions(case: Case) -> Iterator[str]:
    """Yield each condition for a new pod's start that read-only permissions cannot confirm."""
    observations, template = case.observations, case.workload.template
    if template.secrets:
        yield f"it needs Secret {format_list(template.secrets, 3)}, and I never read Secrets"
    if observations.nodes is None:
        yield "I cannot see whether any node would take it"
    if template.always_pulls:
        yield "it pulls its image again, and I cannot see the registry"
    if not observations.admission or observations.admission.forbidden_kinds:
        kinds = observations.admission.forbidden_kinds if observations.admission else ("its admission rules",)
        yield f"I may not read {format_list(kinds)}"
    admitted_at = max(host.created_at for host in case.diagnosis.hosts)
    for rule in _list_matching_rules(case):
        if rule.fails_closed and rule.ready_endpoints is None:
            yield f"{rule.name} must admit it, and I cannot see whether that answers"
        elif rule.changed_at > admitted_at:
            yield f"{rule.name} has changed since it last admitted a pod"


def _list_matching_rules(case: Case) -> list[AdmissionRule]:
    admission = case.observations.admission
    labels = next((pod.labels for pod in case.diagnosis.pods), {})
    return [rule for rule in admission.rules if matches_selector(rule.object_selector, labels)] if admission else []


def describe_unchecked_secrets(template: PodTemplate) -> str | None:
    """Return the plan's note that the Secrets of `template` are unchecked, or None if it requires none.

    Running pods do not show that a Secret used in environment variables has been deleted.
    """
    if not template.secrets:
        return None
    names = format_list(template.secrets, 3)
    return f"New pods need Secret {names}. I never read Secrets, so I cannot tell if one is gone."


def describe_forbidden_kinds(case: Case) -> str | None:
    """Return the plan's note on the objects that could refuse a new pod and that the credentials may not read."""
    admission = case.observations.admission
    if not admission or not admission.forbidden_kinds:
        return None
    return f"I may not read {format_list(admission.forbidden_kinds)}, so a new pod may still be refused."
