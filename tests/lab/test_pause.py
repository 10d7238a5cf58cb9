"""A server and a terminal with separate databases, which share only the cluster's Leases."""

import json

from lab.bot import BotProcess
from lab.sandbox import Sandbox
from lab.waiting import wait_until
from lab.workload import Workload
from tests.lab import scenario_steps
from tests.lab.conftest import SHORT_TIMEOUTS

SHOP = Workload("shop", replicas=4, rate=12)
PORT = 8131


async def test_server_pause_blocks_cli_fix_and_later_cli_fix_is_audited_by_server(slack, tmp_path):
    sandbox = await Sandbox.create()
    # With kubernetes.namespace, the pause Lease is in the sandbox and does not block other tests' fixes.
    server = BotProcess(slack, tmp_path / "server", {"TRIAGED_KUBERNETES__NAMESPACE": sandbox.namespace}, PORT)
    terminal = BotProcess(None, tmp_path / "terminal", SHORT_TIMEOUTS)
    check_fix = ("check", f"{sandbox.namespace}/shop", "--fix")

    async def read_imported_entries():
        entries = [json.loads(line) for line in (await server.run_cli("audit")).stdout.splitlines()]
        imported = [entry for entry in entries if entry["details"].get("source") == "lease"]
        return imported if any(entry["kind"] == "outcome" for entry in imported) else None

    try:
        await sandbox.deploy(SHOP)
        await sandbox.wait_for_series(await sandbox.wait_for_rollout(SHOP), f"{scenario_steps.REQUESTS_QUERY} > 20")
        await scenario_steps.inject_errors(sandbox, SHOP, 1)
        async with server:
            await slack.send_command("pause")
            await slack.card_with("has paused all fixes", 30)
        refused = await terminal.run_cli(*check_fix, stdin="y\n")
        assert refused.returncode == 2, refused.stdout
        assert "[y/N]" not in refused.stdout, refused.stdout
        assert "paused in Slack" in refused.stderr

        for database_file in server.directory.glob("triaged.db*"):
            database_file.unlink()
        async with server:
            await slack.send_command("resume")
            await slack.card_with("has resumed fixes", 30)
            fixed = await terminal.run_cli(*check_fix, stdin="y\n", timeout=400)
            assert fixed.returncode == 0, fixed.stdout + fixed.stderr
            decision, outcome = await wait_until(read_imported_entries, 60, "the imported outcome")
        assert decision["text"] == "approved"
        assert outcome["text"] == "fixed"
        assert outcome["target"] == f"{sandbox.namespace}/deployment/shop"
        assert "Traceback" not in server.log
    finally:
        await sandbox.delete()
