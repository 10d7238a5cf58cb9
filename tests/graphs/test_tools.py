"""The tool registry, and the read-only context that tools receive."""

import re
from dataclasses import replace
from typing import get_protocol_members

import pytest
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from bot.mcp.server import build_server
from graphs.errors import BackendError, DeclinedError
from graphs.models.questions import Question, QuestionTask, ToolResult
from graphs.ports.context import READ_PORTS
from graphs.questions.expert import Topic
from graphs.questions.experts import TOPICS
from graphs.tools import TOOLS
from graphs.tools.arguments import InjectedContext, TargetName
from graphs.tools.targets import UnknownNameError, fetch_target_workload, resolve_name, resolve_workload
from tests.simulation import build_context
from tests.support.messages import Message

READ_VERBS = {"check", "fetch", "get", "list", "load", "query", "read", "resolve", "search"}
OTHER_READ_MEMBERS = {"name", "scope", "default_namespace", "run_restricted_query", "generate_reply"}


@tool("replicas")
async def count_replicas(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return the desired replica count of `service`."""
    workload = await fetch_target_workload(context, await resolve_workload(context, service))
    return ToolResult(headline=f"{workload.desired} replicas", figures={"replicas": workload.desired})


async def test_registered_tool_is_served_over_mcp(fleet, monkeypatch):
    monkeypatch.setattr("bot.mcp.server.TOOLS", TOOLS | {"replicas": count_replicas})
    server = build_server(build_context(fleet))

    (listed_tool,) = [listed for listed in await server.list_tools() if listed.name == "replicas"]
    assert listed_tool.description == "Return the desired replica count of `service`."
    assert list(listed_tool.input_schema["properties"]) == ["service"]
    result = await server.call_tool("replicas", {"service": "order-service"})
    assert result.structured_content["figures"] == {"replicas": 12}


async def test_topic_with_tool_name_as_handler_returns_result_of_registered_tool(fleet, monkeypatch):
    monkeypatch.setattr("graphs.questions.expert.TOOLS", TOOLS | {"replicas": count_replicas})
    topic = Topic("size", "replicas", phrases=("size",), example="", example_zh="")
    task = QuestionTask(topic="size", question=Question(text="size", incident=1), target=fleet.target)

    assert (await topic.answer_task(build_context(fleet), task)).figures == {"replicas": 12}


def test_topics_name_only_registered_tools():
    assert {topic.handler for topic in TOPICS.values() if isinstance(topic.handler, str)} <= set(TOOLS)


def test_tool_schemas_omit_injected_context_parameter():
    schemas = [convert_to_openai_tool(declared_tool)["function"]["parameters"] for declared_tool in TOOLS.values()]
    parameter_names = {name for schema in schemas for name in schema["properties"]}
    assert parameter_names == {"service", "by", "namespace", "seconds", "quantile", "query"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"seconds": 59},
        {"seconds": 86_401},
        {"quantile": 1},
        {"service": ""},
        {"service": {"namespace": "bank", "kind": "Deployment", "name": "api"}},
        {"context": {}},
    ],
)
async def test_tool_rejects_invalid_argument(fleet, arguments):
    with pytest.raises(ValidationError):
        await TOOLS["latency"].ainvoke({"context": build_context(fleet), "service": "order-service"} | arguments)


@pytest.mark.parametrize("name", ["inspect", "namespace_health", "recent_incidents"])
async def test_tool_rejects_namespace_outside_installation_scope(fleet, name):
    fleet.scope = "shop"
    with pytest.raises(DeclinedError, match=re.escape(Message.NAMESPACE_OUT_OF_SCOPE.format("shop"))):
        await TOOLS[name].ainvoke({"context": build_context(fleet), "namespace": "kube-system"})


async def test_backend_failure_is_not_reported_as_healthy_result(fleet):
    arguments = {"context": build_context(fleet)}
    fleet.prometheus_up = False
    with pytest.raises(BackendError, match="Prometheus"):
        await TOOLS["check"].ainvoke(arguments | {"service": "order-service"})
    assert (await TOOLS["inspect"].ainvoke(arguments)).unchecked
    fleet.kubernetes_up = False
    with pytest.raises(BackendError, match="Kubernetes"):
        await TOOLS["inspect"].ainvoke(arguments)


@pytest.mark.parametrize(("name", "error_type"), [("order-servce", UnknownNameError), ("node/absent", DeclinedError)])
async def test_only_unknown_workload_name_raises_unknown_name_error(fleet, name, error_type):
    with pytest.raises(DeclinedError) as raised:
        await resolve_name(build_context(fleet), name)
    assert raised.type is error_type


def test_read_ports_declare_only_read_methods():
    members = {name for protocol in READ_PORTS.values() for name in get_protocol_members(protocol)}
    assert {name for name in members - OTHER_READ_MEMBERS if name.partition("_")[0] not in READ_VERBS} == set()


def test_read_context_omits_ledger_approvals_and_write_methods(fleet):
    context = replace(build_context(fleet), ledger=object(), approvals=lambda target: 1)
    read_context = context.to_read_context()

    assert not hasattr(read_context, "ledger")
    assert not hasattr(read_context, "approvals")
    assert hasattr(context.cluster, "write_lock")
    assert not hasattr(read_context.cluster, "write_lock")
