"""The released interface and the limits of `triaged mcp`. tests/servers/test_mcp.py tests the protocol."""

import sys

import pytest
from typer.testing import CliRunner

from bot import cli
from bot.mcp.results import MAX_RESULT_CHARACTERS, McpFindingResult, McpInspectionResult
from bot.mcp.server import build_server
from graphs.models.diagnosis import Claim
from tests.simulation import build_context

FINDING_KEYS = "headline figures evidence gaps truncated"
DIAGNOSIS_KEYS = "target severe cause headline suspects action blockers next_step evidence gaps"
RELEASED_TOOLS = {  # the parameters and the result keys
    "affected": ("service by", FINDING_KEYS),
    "ask": ("question", "truncated status reason findings gaps can_ask"),
    "check": ("service", f"{DIAGNOSIS_KEYS} truncated followed"),
    "inspect": ("namespace service", "truncated at extent workloads total concerns unchecked undecided gaps"),
    "latency": ("service seconds quantile", FINDING_KEYS),
    "runbooks": ("query", FINDING_KEYS),
    **dict.fromkeys(["namespace_health", "recent_incidents"], ("namespace", FINDING_KEYS)),
    **dict.fromkeys(["changes", "errors", "events", "restarts", "traffic"], ("service seconds", FINDING_KEYS)),
    **dict.fromkeys(["cpu", "logs", "memory", "onset", "past_incidents", "pods"], ("service", FINDING_KEYS)),
}


async def test_released_tools_keep_their_parameters_and_result_keys(fleet):
    interfaces = {
        tool.name: (" ".join(tool.input_schema["properties"]), " ".join(tool.output_schema["properties"]))
        for tool in await build_server(build_context(fleet)).list_tools()
    }
    assert {name: interfaces.get(name) for name in RELEASED_TOOLS} == RELEASED_TOOLS


def test_models_nested_in_results_keep_their_keys():
    definitions = McpInspectionResult.model_json_schema(mode="serialization")["$defs"]
    assert {name: " ".join(definition["properties"]) for name, definition in definitions.items()} == {
        "Claim": "text source at url",
        "Concern": "check target subject text evidence next_step urgency due_at",
        "Gap": "what reason",
        "Target": "namespace kind name",
    }


def test_mcp_without_sdk_prints_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    result = CliRunner().invoke(cli.app, ["mcp"])
    assert result.exit_code == 2
    assert result.stdout == ""
    assert "pip install '.[mcp]'" in result.stderr


@pytest.mark.parametrize(("count", "length", "is_truncated"), [(3, 100, False), (60, 1, True), (40, 5000, True)])
def test_result_is_masked_before_truncation(fleet, count, length, is_truncated):
    claim = Claim(text="字" * length + " postgres://app:hunter2@db", source="log", at=fleet.clock())
    result = McpFindingResult(
        headline="", figures={"line": "token=hunter2"}, evidence=(claim,) * count, gaps=()
    ).mask_and_truncate()
    text = result.model_dump_json()
    assert result.truncated == is_truncated
    assert len(text) <= MAX_RESULT_CHARACTERS
    assert "hunter2" not in text
    assert result.evidence
