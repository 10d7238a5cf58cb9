"""The baseline: a naive LangGraph triage, configured by the bot's environment variables.

Each `Send` queries Prometheus and Kubernetes for one pod, and every step is checkpointed in SQLite. The graph has the
standard optimizations: asyncio, connection pools, plain dictionaries, and logs for failing pods only.
"""

import asyncio
import operator
import os
import statistics
import time
import uuid
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import aiohttp
from aiohttp import web
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Send, interrupt
from slack_sdk.web.async_client import AsyncWebClient

from lab import cluster

MAX_CONNECTIONS = 16  # per backend
METADATA_ONLY_HEADERS = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
Json = dict[str, Any]


@dataclass(frozen=True)
class Clients:
    prometheus: aiohttp.ClientSession
    kubernetes: aiohttp.ClientSession
    slack: AsyncWebClient

    async def query_instant(self, promql: str, label: str = "") -> dict[str, float]:
        async with self.prometheus.get("/api/v1/query", params={"query": promql}) as response:
            rows = (await response.json())["data"]["result"]
        return {row["metric"].get(label, ""): float(row["value"][1]) for row in rows}

    async def query_last_hour(self, promql: str) -> list[float]:
        params = {"query": promql, "start": time.time() - 3600, "end": time.time(), "step": 60}
        async with self.prometheus.get("/api/v1/query_range", params=params) as response:
            return [float(value) for row in (await response.json())["data"]["result"] for _, value in row["values"]]

    async def fetch_json(self, path: str, headers: Json | None = None, **params: str) -> Json:
        async with self.kubernetes.get(path, params=params, headers=headers) as response:
            return await response.json()

    async def fetch_log(self, path: str) -> str:
        async with self.kubernetes.get(f"{path}/log", params={"tailLines": 100}) as response:
            return await response.text()


class PlainState(TypedDict, total=False):
    run: str
    namespace: str
    service: str
    selector: str
    pods: list[str]
    surroundings: Json
    checks: Annotated[list[Json], operator.add]
    suspects: list[Json]
    decision: str


async def fetch_selector(state: PlainState, runtime: Runtime[Clients]) -> PlainState:
    deployment = await runtime.context.fetch_json(
        f"/apis/apps/v1/namespaces/{state['namespace']}/deployments/{state['service']}"
    )
    return {
        "selector": ",".join(f"{key}={value}" for key, value in deployment["spec"]["selector"]["matchLabels"].items())
    }


async def fetch_workload_data(state: PlainState, runtime: Runtime[Clients]) -> PlainState:
    clients, scope, selector = runtime.context, f"namespaces/{state['namespace']}", state["selector"]
    requests = f'sum(rate(http_requests_total{{namespace="{state["namespace"]}",service="{state["service"]}"%s}}[2m]))'
    pods, revisions, nodes, budgets, events, errors = await asyncio.gather(
        clients.fetch_json(f"/api/v1/{scope}/pods", METADATA_ONLY_HEADERS, labelSelector=selector),
        clients.fetch_json(f"/apis/apps/v1/{scope}/replicasets", labelSelector=selector),
        clients.fetch_json("/api/v1/nodes"),
        clients.fetch_json(f"/apis/policy/v1/{scope}/poddisruptionbudgets"),
        clients.fetch_json(f"/api/v1/{scope}/events", fieldSelector="type=Warning"),
        clients.query_last_hour(" / ".join([requests % ',code=~"5.."', requests % ""])),
    )
    surroundings = {
        "rolling out": sum(item["spec"]["replicas"] > 0 for item in revisions["items"]) > 1,
        "nodes down": sum(not _is_ready(node) for node in nodes["items"]),
        "evictions allowed": min((item["status"]["disruptionsAllowed"] for item in budgets["items"]), default=None),
        "warnings": len(events["items"]),
        "error ratio": errors[-1] if errors else None,
    }
    return {"pods": [pod["metadata"]["name"] for pod in pods["items"]], "surroundings": surroundings}


def dispatch_pod_checks(state: PlainState) -> list[Send]:
    return [Send("check_host", {"namespace": state["namespace"], "pod": pod}) for pod in state["pods"]]


async def check_host(host: Json, runtime: Runtime[Clients]) -> PlainState:
    clients, path = runtime.context, f"/api/v1/namespaces/{host['namespace']}/pods/{host['pod']}"
    matcher = f'{{namespace="{host["namespace"]}",pod="{host["pod"]}"}}'
    pod, codes, latency, usage = await asyncio.gather(
        clients.fetch_json(path),
        clients.query_instant(f"sum by (code) (increase(http_requests_total{matcher}[2m]))", "code"),
        clients.query_instant(
            f"histogram_quantile(0.9, sum by (le) (rate(http_request_duration_seconds_bucket{matcher}[2m])))"
        ),
        clients.query_instant(
            f'label_replace(max(container_memory_working_set_bytes{matcher}), "of", "memory", "", "")'
            f' or label_replace(max(rate(container_cpu_usage_seconds_total{matcher}[2m])), "of", "cpu", "", "")',
            "of",
        ),
    )
    errors = sum(count for code, count in codes.items() if code.startswith("5")) / max(1, sum(codes.values()))
    check = {
        "pod": host["pod"],
        "node": pod["spec"].get("nodeName"),
        "restarts": sum(item["restartCount"] for item in pod["status"].get("containerStatuses", [])),
        "errors": errors,
        "latency": latency.get("", 0),
        "failing": errors > 0.05 or not _is_ready(pod),
        **usage,
    }
    if check["failing"]:
        check["log"] = next((line for line in (await clients.fetch_log(path)).splitlines() if "error" in line), "")
    return {"checks": [check]}


def select_suspects(state: PlainState) -> PlainState:
    latency_threshold = 0.25 + 3 * statistics.median(check["latency"] for check in state["checks"])
    return {
        "suspects": [check for check in state["checks"] if check["failing"] or check["latency"] > latency_threshold]
    }


async def post_card(state: PlainState, runtime: Runtime[Clients]) -> PlainState:
    suspects = state["suspects"]
    headline = f"{state['service']}: {len(suspects)} of {len(state['pods'])} pods failing"
    lines = [
        headline,
        *(f"{item['pod']} on {item['node']}: {item['errors']:.0%} errors. {item.get('log', '')}" for item in suspects),
        ", ".join(f"{name}: {value}" for name, value in state["surroundings"].items()),
    ]
    label = {"type": "plain_text", "text": f"Restart {len(suspects)} pods"}
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": "\n".join(lines)[:3000]}},
        {"type": "actions", "elements": [{"type": "button", "action_id": "yes", "text": label, "value": state["run"]}]},
    ]
    channel = os.environ["TRIAGED_SLACK__CHANNEL"]
    await runtime.context.slack.chat_postMessage(channel=channel, text=headline, blocks=blocks)
    return {}


def request_approval(state: PlainState) -> PlainState:
    return {"decision": interrupt([check["pod"] for check in state["suspects"]])}


def _is_ready(resource: Json) -> bool:
    return any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        for condition in resource["status"].get("conditions", [])
    )


def build_graph() -> StateGraph:
    graph = StateGraph(PlainState, context_schema=Clients)
    graph.add_sequence([("fetch_selector", fetch_selector), ("fetch_workload_data", fetch_workload_data)])
    graph.add_sequence([("check_host", check_host), select_suspects, post_card, request_approval])
    return graph.add_edge(START, "fetch_selector").add_conditional_edges(
        "fetch_workload_data", dispatch_pod_checks, ["check_host"]
    )


def _create_session(url: str) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=cluster.build_admin_tls_context(), limit=MAX_CONNECTIONS)
    return aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout(120), raise_for_status=True)


async def run_server() -> None:
    async with (
        AsyncSqliteSaver.from_conn_string("plain.db") as saver,
        _create_session(cluster.PROMETHEUS_URL) as prometheus,
        _create_session(cluster.API_SERVER_URL) as kubernetes,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as session,
        asyncio.TaskGroup() as runs,
    ):
        slack = AsyncWebClient(os.environ["SLACK_BOT_TOKEN"], os.environ["TRIAGED_SLACK__API_URL"], session=session)
        graph, clients = build_graph().compile(saver), Clients(prometheus, kubernetes, slack)

        async def handle_webhook(request: web.Request) -> web.Response:
            labels, run = (await request.json())["commonLabels"], uuid.uuid4().hex
            state = {"run": run, "namespace": labels["namespace"], "service": labels["service"]}
            runs.create_task(graph.ainvoke(state, {"configurable": {"thread_id": run}}, context=clients))
            return web.Response()

        async def handle_readiness(_: web.Request) -> web.Response:
            return web.Response()

        app = web.Application()
        app.add_routes([web.post("/webhooks/alertmanager", handle_webhook), web.get("/readyz", handle_readiness)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(os.environ["TRIAGED_SERVER__PORT"])).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(run_server())
