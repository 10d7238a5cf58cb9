"""Reads the pods that a request names and that the workload's pod list omits, such as failed or relabelled ones."""

import asyncio
import re
from collections.abc import Sequence
from functools import partial

from graphs.analysis.collector import Collector
from graphs.models.cluster import Pod, Target, Workload
from graphs.models.diagnosis import Observations
from graphs.models.run import RunRequest
from graphs.ports import ReadContext
from graphs.targets import Directory
from graphs.targets.matches import get_unique_targets
from graphs.targets.owners import resolve_object

MAX_PODS = 5


async def add_omitted_pods(
    context: ReadContext, workload: Workload, request: RunRequest, observations: Observations
) -> Observations:
    """Return `observations` with `omitted_pods` and `deleted_pods`. Makes no request if every named pod is listed."""
    target = workload.target
    if observations.pods is None or target.kind in ("Node", "Pod"):
        return observations
    typed_name = (request.subject.name or target.name).rpartition("/")[2].strip()
    live_names = {pod.name for pod in observations.pods if not pod.terminating}
    candidates = dict.fromkeys([*request.alert_pods, typed_name])
    names = [name for name in candidates if name != target.name and name not in live_names][:MAX_PODS]
    collectors = [Collector("omitted_pods", f"pod {name}", Sequence[Pod], partial(_read_pod, name)) for name in names]
    results = await asyncio.gather(*(collector.run(context, workload) for collector in collectors))
    omitted = tuple(pod for result in results for pod in result.omitted_pods or ())
    deleted = tuple(name for result in results for name in result.deleted_pods or ())
    gaps = tuple(gap for result in results for gap in result.gaps)
    return observations.merge(Observations(omitted_pods=omitted or None, deleted_pods=deleted or None, gaps=gaps))


async def _read_pod(name: str, context: ReadContext, workload: Workload) -> Observations:
    """Return pod `name` as omitted or deleted if `workload` owns it. An alert can also name another workload's pod."""
    owner = workload.target
    is_own = re.fullmatch(owner.pod_pattern, name) or owner in get_unique_targets(
        await resolve_object(Directory(context.kubernetes), "Pod", owner.namespace, name)
    )
    if not is_own:
        return Observations()
    target = Target(namespace=owner.namespace, kind="Pod", name=name)
    pod_workload = await context.get_platform(owner).fetch_workload(target)
    pods = await context.cluster.list_pods(pod_workload) if pod_workload else []
    return Observations(omitted_pods=tuple(pods)) if pods else Observations(deleted_pods=(name,))
