"""Every JSON key that an earlier version printed or sent still exists. test_upgrade.py also compares stored values."""

import json
import re
from contextlib import nullcontext

import pytest

from bot.mcp.server import build_server
from graphs.models.controllers import Autoscaler
from integrations.simulated.scenarios import SCENARIOS
from tests.bot.cli_runner import run_cli
from tests.bot.notification_servers import WebhookServer
from tests.simulation import build_context
from tests.stored import FORMAT_1_ARCHIVES, list_leaves, load_archive

ARCHIVES = [load_archive(name) for name in FORMAT_1_ARCHIVES]


def list_key_paths(*documents):
    return {re.sub(r"\[\d+]", "[]", path) for document in documents for path, _ in list_leaves(document)}


def list_schema_paths(schema, definitions, path=""):
    """Return the path of each property in the JSON Schema `schema`."""
    if reference := schema.get("$ref"):
        return list_schema_paths(definitions[reference.rpartition("/")[2]], definitions, path)
    children = [(f"{path}.{name}", child) for name, child in schema.get("properties", {}).items()]
    children += [(path, child) for child in (*schema.get("anyOf", ()), schema.get("items")) if child]
    return {path}.union(*(list_schema_paths(child, definitions, child_path) for child_path, child in children))


@pytest.mark.parametrize("command", ARCHIVES[0]["live"]["commands"])
async def test_command_json_output_keeps_keys_of_earlier_versions(monkeypatch, command):
    fleet = SCENARIOS["stuck-pods"].build_fleet()
    fleet.autoscaler = Autoscaler(
        name="a", uid="1", minimum=1, maximum=12, current=12, desired=12, is_limited_by_maximum=True
    )
    monkeypatch.setattr(
        "bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(build_context(fleet, settings))
    )
    name, *words, flag = command.split()
    actual = json.loads((await run_cli(name, *([" ".join(words)] if words else []), flag)).stdout)
    expected = (archive["live"]["commands"][command] for archive in ARCHIVES)
    assert list_key_paths(*expected) - list_key_paths(actual) == set()


async def test_replay_json_output_keeps_keys_of_earlier_version(tmp_path):
    fixture = ARCHIVES[-1]["recordings"]["bad-node"]
    (tmp_path / "recording.json").write_text(json.dumps(fixture["recording"]))
    actual = json.loads((await run_cli("replay", "recording.json", "--json")).stdout)
    assert list_key_paths(fixture["replay"]) - list_key_paths(actual) == set()


async def test_mcp_tools_keep_parameters_and_result_keys(fleet):
    tools = {tool.name: tool for tool in await build_server(build_context(fleet)).list_tools()}
    for name, schemas in (item for archive in ARCHIVES for item in archive["live"]["mcp"].items()):
        for old, new in ((schemas["input"], tools[name].input_schema), (schemas["output"], tools[name].output_schema)):
            lost_paths = list_schema_paths(old, old.get("$defs")) - list_schema_paths(new, new.get("$defs"))
            assert lost_paths <= {".concerns.hides"}, name  # that key was in the schema, but never in a result


async def test_fix_keeps_keys_of_audit_entries_webhooks_and_message_metadata(harness, fleet):
    async with WebhookServer() as server:
        await harness.start_bot(reports={"webhook": {"url": f"http://{server.address}", "secret": "a2V5" * 8}})
        await harness.fail_three_pods()
        await harness.click_button("Choose")
        pod_names = [pod.name for pod in fleet.pods[:2]]
        await harness.click_button("Restart the ticked", harness.last_ephemeral, selected_labels=pod_names)
        await harness.advance_time(minutes=4, step=30)
    entries = [json.loads(line) for line in (await harness.run_cli("audit")).stdout.splitlines()]
    history = ARCHIVES[-1]["sqlite.history"]

    for kind in ("proposal", "click", "decision", "change", "outcome"):
        expected = [entry for entry in history["outputs"]["audit"] if entry["kind"] == kind and entry["incident"] == 1]
        actual = [entry for entry in entries if entry["kind"] == kind]
        assert list_key_paths(*expected) - list_key_paths(*actual) == set(), kind
    expected_webhooks = [payload for payload in history["webhooks"] if payload["data"]["incident"] == 1]
    assert list_key_paths(*expected_webhooks) == list_key_paths(*(request.json for request in server.requests))
    assert list_key_paths(harness.card.metadata) == list_key_paths(history["metadata"])
    assert harness.card.metadata["event_type"] == history["metadata"]["event_type"]
