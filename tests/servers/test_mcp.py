"""Tests of `triaged mcp` as a subprocess, with the official MCP client."""

import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[2]
SERVICE = {"service": "order-service"}
ARGUMENTS = {"service": "order-service", "question": "Is order-service healthy?", "query": "pool exhausted"}
ARGUMENTS |= {"namespace": "shop", "by": "node/worker-1"}
DATABASE_TOOLS = {"past_incidents", "recent_incidents"}


async def test_mcp_tools_return_masked_results_without_side_effects():
    Path("runbooks").mkdir()
    Path("runbooks/db.md").write_text("# Pool exhausted\n\nLog in with password=hunter2 and look.\n")
    variables = {"PYTHONPATH": str(ROOT), "TRIAGED_RUNBOOKS__DIRECTORY": "runbooks", "TRIAGED_APPROVERS": "U0ALICE"}
    # `tee` captures all of stdout, including output before the client connects and after it disconnects.
    command = ["-c", '"$0" -m tests.servers.mcp_simulated | tee stdout', sys.executable]
    async with Client(StdioServerParameters(command="sh", args=command, env=variables)) as client:
        tools, results = (await client.list_tools()).tools, {}
        for tool in tools:
            assert tool.annotations.read_only_hint is True
            assert tool.annotations.destructive_hint is False
            assert tool.description and "truncated" in tool.output_schema["properties"]
            required = {name: ARGUMENTS[name] for name in tool.input_schema.get("required", ())}
            results[tool.name] = await client.call_tool(tool.name, required)
        assert {name for name, result in results.items() if result.is_error} == DATABASE_TOOLS
        assert "There is no database at" in results["past_incidents"].content[0].text

        outputs = {name: result.structured_content for name, result in results.items()}
        check = outputs["check"]
        assert check["cause"] == "stuck_pods"
        assert check["action"] == "restart"
        assert len(check["suspects"]) == 3
        assert outputs["ask"]["findings"][0]["figures"]["cause"] == "stuck_pods"
        assert outputs["pods"]["figures"]["ready"] == 12
        assert outputs["inspect"]["workloads"] == 1
        assert outputs["runbooks"]["evidence"][0]["source"] == "db.md > Pool exhausted"
        assert "[masked]" in outputs["logs"]["headline"]

        restart_result = await client.call_tool("ask", {"question": "restart order-service"})
        assert restart_result.structured_content["findings"][0]["headline"].startswith("Nothing was changed or started")
        for name, arguments, reason in (
            ("check", {"service": "order-servce"}, "Did you mean"),
            ("errors", SERVICE | {"seconds": 10**9}, "86400"),
            ("cpu", {"service": "node/worker-1"}, "is a node"),
            ("inspect", {"namespace": "nowhere"}, "in namespace nowhere"),
            ("ask", {"question": "x" * 501}, "500"),
            ("evict", SERVICE, "Unknown tool"),
        ):
            result = await client.call_tool(name, arguments)
            assert result.is_error and reason in result.content[0].text, result

    stdout = Path("stdout").read_text()
    assert {json.loads(line)["jsonrpc"] for line in stdout.splitlines()} == {"2.0"}
    assert "hunter2" not in stdout
    assert Path("changed.json").read_text() == "[]"
    assert list(Path().glob("*.db*")) == []
    docs_text = (ROOT / "docs/mcp.md").read_text()
    assert [tool.name for tool in tools if f"`{tool.name}`" not in docs_text] == []
