"""The registry of read-only tools, which the question topics and the MCP server share.

A tool's docstring is the description that a calling model reads. A tool raises `BackendError` if its data is
unavailable, and `DeclinedError` if it cannot answer exactly.
"""

from langchain_core.tools import BaseTool

from graphs.tools import changes, health, history, onset, pods, requests, runbooks, usage

TOOLS: frozendict[str, BaseTool] = frozendict(
    (tool.name, tool)
    for tool in (
        changes.list_changes,
        health.check_health,
        health.check_impact,
        health.check_namespace_health,
        health.diagnose_service,
        health.inspect_workloads,
        history.list_past_incidents,
        history.list_recent_incidents,
        onset.find_onset,
        pods.count_restarts,
        pods.list_events,
        pods.list_pods,
        pods.summarize_logs,
        requests.query_errors,
        requests.query_latency,
        requests.query_traffic,
        runbooks.search_runbooks,
        usage.query_cpu,
        usage.query_memory,
    )
)
