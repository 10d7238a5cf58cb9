"""The read-only, idempotent nodes that locate the workload, run the initial collectors and decide severity."""

from typing import Any, Protocol

from langgraph.runtime import Runtime
from langgraph.types import Overwrite, Send

from graphs import targets
from graphs.analysis import diagnosis_builder
from graphs.analysis.case import Case
from graphs.analysis.collector import Collector
from graphs.collectors import initial
from graphs.collectors.omitted_pods import add_omitted_pods
from graphs.errors import BackendError
from graphs.incident.nodes.check_host import build_next_batch
from graphs.incident.nodes.conclude import build_verdict_update
from graphs.incident.state import TriageState
from graphs.models.cluster import Workload
from graphs.models.diagnosis import Observations
from graphs.models.run import TargetResolution
from graphs.ports import ReadContext

COLLECTOR_NODES = {f"read_{collector.key}": collector for collector in initial.COLLECTORS}


class CollectorNode(Protocol):
    async def __call__(self, state: TriageState, *, runtime: Runtime[ReadContext]) -> TriageState: ...


async def locate_workload(state: TriageState, runtime: Runtime[ReadContext]) -> TriageState:
    context = runtime.context
    resolution = await targets.resolve_subject(context, state["request"].subject)
    if not (target := resolution.target):
        return {"location": resolution}
    try:
        workload = await context.get_platform(target).fetch_workload(target)
    except BackendError as error:
        return {"location": TargetResolution(target=target, problem=str(error), reason="lookup_failed")}
    if not workload:
        return {"location": TargetResolution(target=target, problem=f"{target} no longer exists.")}
    return {"location": resolution, "workload": workload}


async def route_after_locate(state: TriageState) -> list[str]:
    return list(COLLECTOR_NODES) if "workload" in state else ["report"]


def build_collector_node(collector: Collector[Any, Workload]) -> CollectorNode:
    async def collect_observations(state: TriageState, *, runtime: Runtime[ReadContext]) -> TriageState:
        return {"readings": await collector.run(runtime.context, state["workload"])}

    return collect_observations


async def assess_workload(state: TriageState, runtime: Runtime[ReadContext]) -> dict[str, Any]:
    context, workload = runtime.context, state["workload"]
    limits = context.policy.get_thresholds(workload.target)
    observations = await add_omitted_pods(context, workload, state["request"], state["readings"])
    diagnosis = diagnosis_builder.build_diagnosis(workload, observations, limits, context.clock())
    # Clear the observations from the state, or every later checkpoint would store all pods.
    update: dict[str, Any] = {"readings": Overwrite(Observations())}
    if diagnosis.needs_checks:
        return update | {"diagnosis": diagnosis}
    case = Case.from_diagnosis(diagnosis, state["request"].alert_firing)
    return update | await build_verdict_update(case, state, context)


async def route_after_diagnose(state: TriageState) -> list[Send] | str:
    if not state.get("diagnosis"):
        return "report"
    return build_next_batch(state) or "conclude"  # an empty list of Sends would end the run
