"""Reports on the pods that a request names and that are not among the workload's live pods."""

from graphs.analysis.case import build_claim
from graphs.analysis.symptoms import detect_symptoms
from graphs.formatting import format_list
from graphs.models.cluster import Pod
from graphs.models.diagnosis import Claim, Diagnosis, Host


def describe_omission(pod: Pod) -> str:
    """Return the reason why the workload's live pods do not include `pod`."""
    if pod.terminating:
        return "is still terminating"
    return "has failed" if pod.failed else "is not among the pods that it selects"


def describe_omitted_pods(diagnosis: Diagnosis) -> list[Claim]:
    claims = []
    for pod in diagnosis.observations.omitted_pods or ():
        text = "; ".join([f"Pod {pod.name} {describe_omission(pod)}", *_list_symptoms(diagnosis, pod)])
        claims.append(build_claim(diagnosis, text, source=f"Pod {pod.namespace}/{pod.name}"))
    return claims


def describe_deleted_pods(diagnosis: Diagnosis) -> list[Claim]:
    names = diagnosis.observations.deleted_pods
    return [build_claim(diagnosis, f"Deleted or completed, so not checked: {format_list(names, 3)}")] if names else []


def find_unhealthy_omitted_pods(diagnosis: Diagnosis) -> list[Pod]:
    """Return the unhealthy omitted pods. A terminating pod is included only after its grace period has ended."""
    return [
        pod
        for pod in diagnosis.observations.omitted_pods or ()
        if (
            pod.deletion_timestamp < diagnosis.snapshot.at
            if pod.deletion_timestamp
            else not pod.ready or _list_symptoms(diagnosis, pod)
        )
    ]


def _list_symptoms(diagnosis: Diagnosis, pod: Pod) -> list[str]:
    return [symptom.text for symptom in detect_symptoms(Host.from_pod(pod), diagnosis.peer_baseline)]
