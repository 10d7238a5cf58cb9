"""The node that checks one host. Each host is a separate `Send`."""

from langgraph.runtime import Runtime
from langgraph.types import Send

from graphs.analysis.symptoms import detect_symptoms
from graphs.collectors import pod_logs
from graphs.incident.state import TriageState
from graphs.models.diagnosis import HostCheck, HostTask
from graphs.ports import ReadContext

SEND_BATCH_SIZE = 200  # LangGraph's run time is quadratic in the number of Sends per step


def build_next_batch(state: TriageState) -> list[Send]:
    diagnosis, checked_count = state["diagnosis"], len(state.get("checks", []))
    assert diagnosis
    log_pod_names = pod_logs.select_pod_names(diagnosis)
    peer_baseline = diagnosis.peer_baseline
    platform = diagnosis.workload.target.traits.platform
    tasks = (
        HostTask(host=host, peer_baseline=peer_baseline, read_logs=host.name in log_pod_names, platform=platform)
        for host in diagnosis.hosts[checked_count : checked_count + SEND_BATCH_SIZE]
    )
    return [Send("check_host", task) for task in tasks]


async def check_host(state: HostTask, runtime: Runtime[ReadContext]) -> TriageState:
    check = HostCheck(host=state.host, symptoms=detect_symptoms(state.host, state.peer_baseline))
    if state.read_logs:
        check = await pod_logs.add_logs_to_check(runtime.context.platforms[state.platform], check)
    return {"checks": [check]}
