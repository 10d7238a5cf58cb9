"""The nodes and edges of the incident graph."""

from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from graphs.incident.nodes import ask_human, check_host, conclude, diagnose, report, waves
from graphs.incident.state import TriageState
from graphs.models.diagnosis import HostTask
from graphs.ports import Context

IncidentGraph = CompiledStateGraph[TriageState, Context, TriageState, TriageState]
NodeFunction = Callable[..., Awaitable[Any]]


def build_graph(
    checkpointer: BaseCheckpointSaver[str] | None = None,
    wrap_node: Callable[[str, NodeFunction], NodeFunction] = lambda name, step: step,
) -> IncidentGraph:
    """Compile the incident graph. Checkpoints store the node names, so renaming one requires a migration."""
    steps: dict[str, NodeFunction] = {
        "locate": diagnose.locate_workload,
        **{node: diagnose.build_collector_node(collector) for node, collector in diagnose.COLLECTOR_NODES.items()},
        "diagnose": diagnose.assess_workload,
        "check_host": check_host.check_host,
        "conclude": conclude.conclude_diagnosis,
        "ask_human": ask_human.request_approval,
        "recheck": waves.recheck_plan,
        "fix": waves.apply_wave,
        "verify": waves.verify_wave,
        "report": report.report_outcome,
    }
    graph = StateGraph(TriageState, context_schema=Context)
    for name, step in steps.items():
        graph.add_node(name, wrap_node(name, step), input_schema=HostTask if name == "check_host" else TriageState)

    # The routing functions are coroutines, because LangGraph runs synchronous ones in a thread.
    graph.add_edge(START, "locate")
    graph.add_conditional_edges("locate", diagnose.route_after_locate, [*diagnose.COLLECTOR_NODES, "report"])
    graph.add_edge(list(diagnose.COLLECTOR_NODES), "diagnose")
    graph.add_conditional_edges("diagnose", diagnose.route_after_diagnose, ["check_host", "conclude", "report"])
    graph.add_edge("check_host", "conclude")
    graph.add_conditional_edges("conclude", conclude.route_after_conclude, ["check_host", "ask_human", "report"])
    graph.add_conditional_edges("ask_human", ask_human.route_after_approval, ["recheck", "report"])
    graph.add_conditional_edges("recheck", waves.route_after_recheck, ["fix", "report"])
    graph.add_edge("fix", "verify")
    graph.add_conditional_edges("verify", waves.route_after_verify, ["verify", "recheck", "report"])
    graph.add_edge("report", END)
    return graph.compile(checkpointer)
