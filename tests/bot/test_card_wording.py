"""The wording of each card, outcome and refusal. Other test modules assert on causes, statuses and reason codes."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from bot.chat.authorization import NOT_AN_APPROVER, require_same_origin
from bot.chat.questions import BUSY_CARD, TOO_LONG_CARD
from bot.errors import RefusalReason, RefusedError
from bot.incidents.approvals import require_open_plan
from bot.incidents.runner import CHECKPOINT_LOST_MESSAGE, MAX_ATTEMPTS_MESSAGE
from bot.incidents.silences import STALE_CARD_MESSAGE
from bot.models.incident import AffectedService, Incident, Run
from bot.models.records import DigestLine
from bot.views import components, digest, outage
from bot.views.answer import TRANSLATIONS
from bot.views.card import render_incident_card, render_pod_selection_card, render_report_card
from bot.views.status import render_status_card
from graphs.actions.restart import NODES_UNREADABLE_NOTE
from graphs.incident.nodes.conclude import NO_APPROVERS_BLOCKER
from graphs.models.diagnosis import Baseline, Snapshot, Suspect, Verdict
from graphs.models.fix import ClusterChange, Decision, Person, Plan, VerificationResult
from graphs.models.run import Alert, Outcome, Report, RunRequest, Subject, TargetResolution
from graphs.remediation.executor import RESULT_TEMPLATES
from graphs.remediation.fix_history import RESULT_DESCRIPTIONS
from integrations.simulated.fleet import Behaviour
from tests.simulation import STUCK, inject_fault, run_triage

NOW = datetime(2026, 3, 1, tzinfo=UTC)
ALICE = Person(id="U0ALICE", name="alice")
APPROVAL = Decision(kind="approved", at=NOW, by=ALICE)
DENIAL = Decision(kind="denied", at=NOW, by=ALICE)
POD = Suspect(name="web-1", uid="uid-1", node=None, symptoms=())
VERDICT = Verdict(
    cause="stuck_pods",
    severe=True,
    headline="1 of 4 pods failing",
    snapshot=Snapshot(at=NOW, ready=4, desired=4),
    baseline=Baseline(),
)


def build_report(status=None, action="restart", **fields):
    """Return a report with a plan for `action`, and with the outcome `status` unless `status` is None."""
    plan = Plan(
        action=action,
        cluster="prod",
        workload_uid="uid",
        revision="1",
        pods=(POD,) if action in ("restart", "cordon") else (),
        trigger_symptoms=frozenset(),
        label="Apply",
        undo="",
        expires_at=NOW + timedelta(minutes=15),
    )
    defaults = {"verdict": VERDICT, "plan": plan, "outcome": status and Outcome(kind=status, at=NOW)}
    return Report(request=RunRequest(run_id="run", subject=Subject(name="web")), **defaults | fields)


def build_incident(report, decision=None, **fields):
    run = Run(number=1, reason="new_alert", started_at=NOW, report=report, decision=decision)
    defaults = {"id": 1, "cluster": "prod", "owner": "server", "priority": 0, "version": 1, "alerts": ()}
    defaults |= dict.fromkeys(("opened_at", "last_activity_at", "rerun_at"), NOW)
    defaults |= dict.fromkeys(("closed_at", "rerun", "recheck_at", "scheduled_at", "merged_into_id", "parent_id"))
    return Incident(subject=report.request.subject, runs=(run,), **defaults | fields)


def get_body_text(card):
    return "\n".join(line for paragraph in card.paragraphs for line in paragraph.lines)


@pytest.mark.parametrize(
    ("status", "action", "expected"),
    [
        ("fixing", "restart", "restarting, 0 of 1 done"),
        ("fixing", "cordon", "moving pods, 0 of 1 done"),
        ("fixing", "rollback", "rolling back"),
        ("fixing", "scale", "scaling up"),
        ("fixed", "restart", "fixed, 1 pod restarted"),
        ("fixed", "cordon", "fixed, 1 pod moved off the node"),
        ("fixed", "rollback", "fixed, rolled back"),
        ("fixed", "scale", "fixed, scaled up"),
        ("waiting", "restart", "1 of 4 pods failing"),
        ("reported", "restart", "1 of 4 pods failing"),
        ("denied", "restart", "restart denied"),
        ("expired", "restart", "nobody approved the restart in time"),
        ("withdrawn", "restart", "checking again"),
        ("not_needed", "restart", "no restart needed"),
        ("not_needed", "scale", "no scale-up needed"),
        ("stopped", "restart", "restart stopped, needs you"),
        ("partly_fixed", "restart", "the chosen pods are cured, and others are still bad"),
        ("no_help", "restart", "restart did not help, needs you"),
        ("no_help", "rollback", "rollback did not help, needs you"),
        ("no_help", "scale", "scale-up did not help, needs you"),
        ("unverified", "restart", "could not verify the restart, needs you"),
        ("undone", "cordon", "move was undone, needs you"),
    ],
)
def test_headline_describes_status_and_action(status, action, expected):
    report = build_report(
        None if status in ("waiting", "fixing") else status,
        action,
        decision=APPROVAL if status == "fixing" else None,
        changes=[ClusterChange(wave=1, name=POD.name, uid=POD.uid, at=NOW, result="done")],
    )
    assert report.status == status
    assert render_report_card("web", report).headline == f"web: {expected}"


def test_headline_of_insufficient_fix_reports_improvement():
    recovery = VerificationResult(state="partly_fixed", detail="", is_insufficient=True)
    card = render_report_card("web", build_report("partly_fixed", "scale", recovery=recovery))
    assert card.headline == "web: scale-up helped, but not enough, needs you"


@pytest.mark.parametrize(("reason", "expected"), [("lookup_failed", "could not see, needs you"), (None, "not checked")])
def test_headline_without_verdict_describes_target_resolution(reason, expected):
    report = build_report("reported", verdict=None, plan=None, location=TargetResolution(reason=reason))
    assert render_report_card("web", report).headline == f"web: {expected}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"rerun": "person"}, "checking"), ({"merged_into_id": 2}, "the same trouble as incident 2")],
)
def test_incident_state_replaces_headline_of_report(fields, expected):
    assert render_incident_card(build_incident(build_report(), **fields)).headline == f"prod web: {expected}"


def test_pod_selection_card_asks_for_selection():
    assert render_pod_selection_card("web", build_report().plan, "run").headline == "web: tick the pods to restart"


@pytest.mark.parametrize(("status", "decision"), [("denied", DENIAL), ("not_needed", APPROVAL), ("stopped", APPROVAL)])
def test_card_without_applied_change_reports_nothing_changed(status, decision):
    assert "Nothing changed." in get_body_text(render_report_card("web", build_report(status, decision=decision)))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Slow firing"),
        ({"represented_count": 2500}, "Slow firing (2,500)"),
        ({"summary": "No order for 10 minutes"}, "Slow firing: No order for 10 minutes"),
        ({"firing": False}, "Slow resolved"),
    ],
)
def test_alert_line_describes_state(fields, expected):
    defaults = {"fingerprint": "1", "starts_at": NOW, "firing": True, "labels": {"alertname": "Slow"}}
    assert components.format_alert_groups([Alert(**defaults | fields)]) == [expected]


FAILING_SNAPSHOT = Snapshot(at=NOW, ready=4, desired=4, seconds=60, requests=600, error_ratio=0.12)
FAILING_VERDICT = VERDICT.model_copy(update={"snapshot": FAILING_SNAPSHOT, "baseline": Baseline(error_ratio=0.002)})


def test_impact_line_compares_error_ratio_with_baseline():
    assert components.describe_impact(FAILING_VERDICT).startswith("12% of requests failing (usually 0.2%)")


def test_fixed_card_compares_error_ratio_before_and_after():
    snapshot = FAILING_SNAPSHOT.model_copy(update={"error_ratio": 0.002})
    recovery = VerificationResult(state="fixed", detail="", snapshot=snapshot)
    report = build_report("fixed", verdict=FAILING_VERDICT, decision=APPROVAL, recovery=recovery)
    assert "Failing: 12% → 0.2%" in get_body_text(render_report_card("web", report))


def test_stopped_card_marks_pod_that_was_not_evicted():
    assert components.format_fix_progress(build_report("stopped")) == ["· web-1 untouched"]


def test_card_of_later_run_reports_earlier_denial():
    denied_run = build_incident(build_report("denied"), DENIAL).run
    request = RunRequest(run_id="later", subject=Subject(name="web"))
    report = build_report("reported", plan=None).model_copy(update={"request": request})
    card = render_incident_card(build_incident(report, denied_run=denied_run))
    assert card.headline.endswith("; restart denied earlier")
    assert "Restart denied" in [timestamp.label for timestamp in card.timestamps]


@pytest.mark.parametrize(
    ("recovered", "expected"), [(False, "1 more service affected"), (True, "1 more service recovered")]
)
def test_outage_scope_counts_services(recovered, expected):
    service = AffectedService(name="cart", target=None, path=("cart", "web"), alerts=(), recovered=recovered)
    assert outage.describe_outage_scope(build_incident(build_report(), affected_services=(service,))) == expected


def test_grouped_card_names_outage():
    card = outage.render_child_card(build_incident(build_report()), build_incident(build_report(), id=2))
    assert card.headline == "prod web: part of the outage of web, incident 2"


def test_status_card_counts_incidents():
    card = render_status_card("prod", [], 2, Counter(waiting=1), [])
    assert card.headline == "prod: 2 open incidents, 1 waiting for approval, 0 being fixed"


def test_digest_counts_incidents_by_group():
    lines = [DigestLine(incident=1, name="web", state="", group="quiet", approvers=())]
    assert digest.render_digest_card("prod", lines, NOW).headline == "prod: 1 more incident (1 nothing severe found)"


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        (CHECKPOINT_LOST_MESSAGE, "Its saved position is missing"),
        (MAX_ATTEMPTS_MESSAGE, "triaged failed at this step"),
        (NO_APPROVERS_BLOCKER, "list Slack user ids in the setting approvers"),
        (NODES_UNREADABLE_NOTE, "I cannot see the nodes"),
        (NOT_AN_APPROVER["silence"], "Only an approver can silence"),
        (STALE_CARD_MESSAGE, "changed since this card was drawn"),
        (BUSY_CARD.headline, "too many questions"),
        (TOO_LONG_CARD.headline, "A question may have 500 characters."),
        (TRANSLATIONS["can_ask"][0], "You can ask"),
        (TRANSLATIONS["read_as"][0], "A model read your question as"),
        (RESULT_DESCRIPTIONS["relapsed"], "held for under 60 min"),
        (RESULT_TEMPLATES["done"], "Done: {}"),
    ],
    ids=lambda text: text[:20],
)
def test_constant_message_has_expected_wording(constant, expected):
    assert expected in constant


def fail_some_pods(fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)


def fail_all_pods(fleet):
    inject_fault(fleet, fleet.pods, STUCK)


def recover_failing_pods(fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    inject_fault(fleet, fleet.pods[:3], fleet.normal, minutes=1)


def start_slow_pods(fleet):
    for pod in fleet.pods[:3]:
        fleet.replace_pod(pod, Behaviour(latency=1))
    fleet.clock.advance(seconds=60)


def stop_prometheus(fleet):
    fleet.prometheus_up = False


@pytest.mark.parametrize(
    ("arrange", "alert_firing", "cause", "expected"),
    [
        (None, False, "healthy", "healthy"),
        (None, True, "nothing_found", "nothing found in what I checked"),
        (recover_failing_pods, True, "recovered", "errors have stopped"),
        (start_slow_pods, True, "warming_up", "3 of 12 pods slow, probably warming up"),
        (fail_some_pods, True, "stuck_pods", "3 of 12 pods failing"),
        (fail_all_pods, True, "service_wide", "12 of 12 pods failing, do not restart"),
        (stop_prometheus, True, "could_not_see", "could not see, needs you"),
    ],
)
async def test_headline_describes_cause(fleet, arrange, alert_firing, cause, expected):
    if arrange:
        arrange(fleet)
    report = await run_triage(fleet, alert_firing=alert_firing)
    assert report.verdict.cause == cause
    assert render_report_card("web", report).headline == f"web: {expected}"


@pytest.mark.parametrize(
    ("status", "fields", "reason", "expected"),
    [
        (None, {"decision": APPROVAL}, RefusalReason.ALREADY_DECIDED, "alice has already approved this."),
        (None, {"decision": DENIAL}, RefusalReason.ALREADY_DECIDED, "alice has already denied this."),
        (None, {"rerun": "resolved"}, RefusalReason.PLAN_WITHDRAWN, "The alerts resolved first"),
        (None, {"rerun": "person"}, RefusalReason.PLAN_REPLACED, "A newer check has replaced this plan."),
        ("reported", {}, RefusalReason.NO_PLAN, "No plan is waiting for approval."),
        (None, {}, RefusalReason.PLAN_EXPIRED, "This plan has expired."),
    ],
)
def test_refusal_of_closed_plan_describes_reason(status, fields, reason, expected):
    with pytest.raises(RefusedError, match=expected) as refusal:
        require_open_plan(build_incident(build_report(status), **fields), "run", NOW + timedelta(hours=1))
    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("origin", "reason", "expected"),
    [
        ("own staging", RefusalReason.CLUSTER_RENAMED, "before the cluster was renamed to prod"),
        ("other staging", RefusalReason.OTHER_INSTALLATION, "Each needs its own Slack app."),
    ],
)
def test_require_same_origin_with_different_origin_raises_with_reason(origin, reason, expected):
    with pytest.raises(RefusedError, match=expected) as refusal:
        require_same_origin(origin, "own prod")
    assert refusal.value.reason == reason


async def test_refusals_that_depend_on_stored_state_describe_reason(harness):
    """Trigger all the refusals in one test, because starting the bot takes most of the run time."""
    settings = {
        "second_approver": True,
        "namespaces": {"bank": {"channel": "C0TEAM", "approvers": ["U0CAROL"]}},
        "fix": {"at_once": 1, "freezes": ["03:09 to 03:10"]},
    }
    (other_service,) = harness.add_unhealthy_services(1)
    await harness.start_bot(**settings)
    await harness.fail_three_pods()
    await harness.run_slash_command("incident 1", user="U0GUEST", channel="C0TEAM")
    await harness.click_button("Restart", user="U0MALLORY")
    assert harness.last_ephemeral.text.startswith("Your tap changed nothing. You are not an approver.")
    await harness.click_button("Restart", channel="C0TEAM")
    await harness.click_button("Choose pods")
    await harness.click_button("Restart the ticked", harness.last_ephemeral)

    await harness.run_slash_command("pause 30")
    await harness.run_slash_command("resume")
    await harness.run_slash_command("pause", user="U0MALLORY")
    await harness.run_slash_command("pause")
    await harness.run_slash_command("resume", user="U0CAROL")
    await harness.click_button("Restart")
    await harness.run_slash_command("resume")
    await harness.advance_time(minutes=1, step=60)
    await harness.click_button("Restart")
    await harness.advance_time(minutes=1, step=60)

    await harness.run_cli("approve", "1", "--yes")
    await harness.run_cli("approve", "1", "--as", "U0ALICE")
    for user_id in ("U0ALICE", "U0ALICE", "U0BOB"):
        await harness.run_cli("approve", "1", "--yes", "--as", user_id)
    await harness.click_button("Restart", user="U0BOB")
    running_card = harness.card
    await harness.send_alert(service=other_service.target.name)
    await harness.click_button("Restart")
    for user_id in ("U0MALLORY", "U0ALICE", "U0BOB"):
        await harness.click_button("Stop", running_card, user=user_id)

    expected_phrases = [
        (RefusalReason.OTHER_TEAM, "This incident belongs to another team."),
        (RefusalReason.NOT_APPROVER, "You are not an approver. The plan stays open"),
        (RefusalReason.WRONG_CHANNEL, "only in the channel where the card was posted"),
        (RefusalReason.EMPTY_SELECTION, "Tick at least one pod."),
        (RefusalReason.INVALID_DURATION, "Nothing is paused."),
        (RefusalReason.NOT_PAUSED, "Fixes are not paused."),
        (RefusalReason.NOT_APPROVER, "Only an approver can pause or resume fixes."),
        (RefusalReason.NOT_PAUSE_OWNER, "Only whoever paused fixes"),
        (RefusalReason.PAUSED, "alice has paused all fixes"),
        (RefusalReason.FROZEN, "Changes are frozen"),
        (RefusalReason.IDENTITY_REQUIRED, "This takes two approvers, so say who you are"),
        (RefusalReason.CONFIRMATION_REQUIRED, "add --yes"),
        (RefusalReason.SAME_APPROVER, "You have approved this already."),
        (RefusalReason.SECOND_SHELL_APPROVER, "A shell counts as one approver"),
        (RefusalReason.CONCURRENCY_LIMIT, "fix.at_once allows (1)"),
        (RefusalReason.NOT_APPROVER, "You are not an approver. The fix goes on."),
        (RefusalReason.FIX_NOT_RUNNING, "This fix is not running."),
    ]
    shown_refusals = [error for error in harness.refusals if str(error)]
    assert [error.reason for error in shown_refusals] == [reason for reason, _ in expected_phrases]
    for error, (_, phrase) in zip(shown_refusals, expected_phrases, strict=True):
        assert phrase in str(error)
