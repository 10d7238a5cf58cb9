"""`triaged approve` and `triaged deny`, run against the server's database."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bot.errors import RefusalReason
from bot.settings import Settings
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message


async def run_approve(harness, *args):
    return await harness.run_cli("approve", "1", "--yes", *args)


async def run_refused_approve(harness, *args):
    """Run `triaged approve` with `args`, and return the `RefusalReason` of the error that it prints."""
    return harness.get_refusal_reason((await run_approve(harness, *args)).stderr)


@pytest.fixture
async def group_plan(harness, monkeypatch):
    """Open a plan that needs two members of a user group, and set SLACK_BOT_TOKEN for the CLI."""
    monkeypatch.setenv("SLACK_BOT_TOKEN", harness.slack.bot_token)
    harness.slack.groups = {"S0ONCALL": ["U0ALICE", "U0BOB"]}
    await harness.start_bot(second_approver=True, approvers=["S0ONCALL"])
    await harness.fail_three_pods()


async def test_shell_approval_while_slack_is_down_starts_fix_and_is_audited(harness, fleet):
    harness.slack.fail_calls("chat.postMessage", times=3, status=503)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    result = await run_approve(harness)
    assert result.exit_code == 0
    assert (await harness.load_incident(1)).verdict.headline in result.stdout
    assert len(fleet.evicted) == 1
    repeated = await run_approve(harness)
    assert repeated.exit_code == 2
    assert harness.get_refusal_reason(repeated.stderr) == RefusalReason.ALREADY_DECIDED
    entries = await harness.list_audit_entries("decision", "refusal")
    assert [(entry.kind, entry.by.id) for entry in entries] == [("decision", "shell"), ("refusal", "shell")]
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"
    assert entries[0].by.name in harness.card.content


@pytest.mark.parametrize("command", ["approve", "deny"])
async def test_decision_without_tty_requires_yes_flag(harness, fleet, command):
    await harness.fail_three_pods()
    for stdin in ("n\n", "y\n", ""):
        result = await harness.run_cli(command, "1", stdin=stdin)
        assert result.exit_code == 2
        assert harness.get_refusal_reason(result.stderr) == RefusalReason.CONFIRMATION_REQUIRED
        assert "3 of 12" in result.stdout
    assert fleet.evicted == []
    assert await harness.list_audit_entries("decision") == []
    assert "Restart 3 pods" in harness.card.buttons


@pytest.mark.parametrize(("stdin", "eviction_count"), [("n\n", 0), ("", 0), ("y\n", 1)])
async def test_approve_with_tty_starts_fix_only_if_prompt_is_confirmed(
    harness, fleet, monkeypatch, stdin, eviction_count
):
    monkeypatch.setattr("bot.cli.decision.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr("bot.views.terminal.signal", Mock())  # run_cli runs outside the main thread
    await harness.fail_three_pods()
    await harness.run_cli("approve", "1", stdin=stdin)
    assert len(fleet.evicted) == eviction_count


async def test_deny_ends_plan_and_stops_running_fix(harness, fleet):
    await harness.fail_three_pods()
    assert (await harness.run_cli("deny", "1", "--yes")).exit_code == 0
    assert await harness.load_status() == "denied"
    inject_fault(fleet, fleet.pods[3:4], STUCK)
    await harness.click_button("Check again")
    await harness.click_button("Restart")
    assert "Stopping" in (await harness.run_cli("deny", "1")).stdout
    assert await harness.load_status() == "stopped"
    assert len(fleet.evicted) == 1


async def test_second_approval_requires_different_listed_id(harness, fleet):
    await harness.start_bot(second_approver=True)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    assert await run_refused_approve(harness) == RefusalReason.IDENTITY_REQUIRED
    assert await run_refused_approve(harness, "--as", "u0alice") == RefusalReason.SAME_APPROVER
    assert await run_refused_approve(harness, "--as", "U0EVE") == RefusalReason.NOT_APPROVER
    assert fleet.evicted == []
    await run_approve(harness, "--as", "U0BOB")
    assert len(fleet.evicted) == 1


async def test_second_shell_approval_with_different_id_is_rejected(harness, fleet, group_plan):
    assert Message.FIRST_APPROVAL_RECORDED.is_in((await run_approve(harness, "--as", "U0ALICE")).stdout)
    result = await run_approve(harness, "--as", "U0BOB")
    assert result.exit_code == 2
    assert harness.get_refusal_reason(result.stderr) == RefusalReason.SECOND_SHELL_APPROVER
    assert fleet.evicted == []
    await harness.click_button("Restart", user="U0BOB")
    assert len(fleet.evicted) == 1


async def test_id_outside_approver_group_is_rejected(harness, group_plan):
    assert Message.CLAIMED_ID_NOT_APPROVER.format("U0EVE") in (await run_approve(harness, "--as", "U0EVE")).stderr
    assert await harness.list_audit_entries("decision") == []


async def test_group_member_is_rejected_when_membership_lookup_fails(harness, group_plan):
    harness.slack.fail_calls("usergroups.users.list", status=503)
    assert Message.MEMBERSHIP_UNKNOWN.is_in((await run_approve(harness, "--as", "U0BOB")).stderr)
    assert await harness.list_audit_entries("decision") == []


async def test_approve_uses_cached_group_members_while_slack_is_down(harness, fleet, group_plan):
    await harness.click_button("Restart")
    harness.slack.fail_calls("usergroups.users.list", times=2, status=503)
    await harness.advance_time(minutes=5, step=300)
    assert Message.CLAIMED_ID_NOT_APPROVER.format("U0EVE") in (await run_approve(harness, "--as", "U0EVE")).stderr
    await run_approve(harness, "--as", "U0BOB")
    assert len(fleet.evicted) == 1


async def test_audit_records_process_owner_and_marks_id_as_unverified(harness, monkeypatch):
    monkeypatch.setenv("LOGNAME", "bob")
    monkeypatch.setattr("os.getuid", lambda: 65532)  # the image's uid, which has no passwd entry
    await harness.fail_three_pods()
    await run_approve(harness, "--as", "U0BOB")
    await harness.advance_time(seconds=5)
    (entry,) = await harness.list_audit_entries("decision")
    assert entry.by.id == "shell:U0BOB"
    assert entry.by.name == Message.UNVERIFIED_SHELL_USER.format(Message.SHELL_USER.format("uid 65532"), "U0BOB")
    assert entry.by.name in harness.card.content
    assert "<@U0BOB>" not in harness.card.content


async def test_approve_without_open_plan_fails(harness):
    await harness.send_alert()
    assert await run_refused_approve(harness) == RefusalReason.NO_PLAN
    assert "no incident 7" in (await harness.run_cli("approve", "7", "--yes")).stderr


async def test_plan_keeps_required_approval_count_under_other_settings(harness, fleet):
    await harness.start_bot(second_approver=True)
    await harness.fail_three_pods()
    harness.settings = Settings(database={"url": harness.database})
    assert await run_refused_approve(harness) == RefusalReason.IDENTITY_REQUIRED
    assert fleet.evicted == []


async def test_approval_with_claimed_id_and_unreadable_ca_bundle_is_usage_error(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    result = await run_approve(harness, "--as", "U0ALICE")
    assert result.exit_code == 2
    assert "REQUESTS_CA_BUNDLE" in result.stderr
    assert fleet.evicted == []
