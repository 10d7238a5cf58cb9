"""Reads the logs of a bounded number of suspects and healthy siblings, regardless of the pod count."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from graphs.analysis.case import Case
from graphs.errors import BackendError
from graphs.masking import mask_secrets
from graphs.models.cluster import Log, LogRef
from graphs.models.diagnosis import Diagnosis, HostCheck
from graphs.models.rbac import build_rules
from graphs.ports import PlatformReader

MAX_SUSPECTS, MAX_SIBLINGS = 5, 2
LOG_LINE_COUNT = 100
RBAC_RULES = build_rules("get", "", "pods/log")


def select_pod_names(diagnosis: Diagnosis) -> set[str]:
    flagged = set(diagnosis.flagged_pods)
    siblings = (host.name for host in diagnosis.hosts if host.ready and host.name not in flagged)
    return {*diagnosis.flagged_pods[:MAX_SUSPECTS], *islice(siblings, MAX_SIBLINGS)}


async def add_logs_to_check(platform: PlatformReader, check: HostCheck) -> HostCheck:
    host = check.host
    logs, gap = await fetch_logs(platform, host.namespace, host.name, host.log_refs, LOG_LINE_COUNT)
    return check.model_copy(update={"logs": tuple(logs), "log_gap": gap})


async def add_logs_to_case(platform: PlatformReader, case: Case) -> Case:
    pod_names = select_pod_names(case.diagnosis)
    requests = (add_logs_to_check(platform, check) for check in case.checks if check.host.name in pod_names)
    by_uid = {check.host.uid: check for check in await asyncio.gather(*requests)}
    return replace(case, checks=[by_uid.get(check.host.uid, check) for check in case.checks])


async def fetch_logs(
    platform: PlatformReader, namespace: str, pod: str, log_refs: Sequence[LogRef], line_count: int
) -> tuple[list[Log], str | None]:
    """Return the masked logs of `pod` listed in `log_refs`, and the error message of the first failed read, if any."""
    errors: list[str] = []

    async def fetch_container_log(container: str, previous: bool) -> Log | None:
        try:
            text = await platform.fetch_log(namespace, pod, container, previous=previous, line_count=line_count)
        except BackendError as error:
            errors.append(str(error))
            return None
        return Log(pod=pod, container=container, previous=previous, text=mask_secrets(text))

    logs = await asyncio.gather(*(fetch_container_log(*log) for log in log_refs))
    return [log for log in logs if log], errors[0] if errors else None
