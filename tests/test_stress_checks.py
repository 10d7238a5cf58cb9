"""The checks of the stress suites pass on a correct result, and fail on each violation that they must detect."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from integrations.simulated.fleet import VirtualClock
from lab.bot import APPROVER
from lab.slack import Message
from stress.calls import EDIT, EVICTION
from stress.crashes import check_kills
from stress.fake_backends import REVERTING_MANAGER, ClusterWrite
from stress.invariants import ViolationKind, check_messages, check_writes
from stress.scenarios import REVERT, STRESS_SCENARIOS
from stress.storm import StormResult, check_accept_slowdown, check_growth, check_limits
from stress.trials import Trial

DENY = next(scenario for scenario in STRESS_SCENARIOS if scenario.decision == "denied")
DENIAL_TEXT = f"Restart denied by <@{APPROVER}>"


def list_failures(measurements):
    return [measurement.name for measurement in measurements if not measurement.passed]


def build_storm(alert_count=1000, rate=2000):
    accept_times = [number / rate for number in range(1, alert_count + 1)]
    return StormResult(alert_count, accept_times, alert_count / 1000, ack_seconds=0.1, eviction_seconds=1, peak_mib=200)


@pytest.mark.parametrize("is_short", [True, False])
@pytest.mark.parametrize(
    ("storm", "expected_failures"),
    [
        (build_storm(), []),
        (build_storm(rate=200), ["all accepted in"]),
        (replace(build_storm(), accept_times=[0.1] * 999), ["all accepted in"]),
        (replace(build_storm(), attached_seconds=11), ["all attached in"]),
        (replace(build_storm(), ack_seconds=1.1), ["click acknowledged in"]),
        (replace(build_storm(), eviction_seconds=16), ["click to first eviction"]),
        (replace(build_storm(), peak_mib=301), ["peak memory"]),
    ],
)
def test_check_limits_fails_only_exceeded_limit(storm, expected_failures, is_short):
    assert list_failures(check_limits(storm, is_short)) == expected_failures


@pytest.mark.parametrize(
    ("changes", "expected_failure_count"), [({}, 0), ({"attached_seconds": 13}, 1), ({"peak_mib": 251}, 1)]
)
def test_check_growth_with_superlinear_time_or_memory_fails(changes, expected_failure_count):
    measurements = check_growth(build_storm(), replace(build_storm(10_000), **changes))
    assert len(list_failures(measurements)) == expected_failure_count


def test_check_accept_slowdown_with_growing_cost_per_alert_fails():
    assert check_accept_slowdown(build_storm()).passed
    assert not check_accept_slowdown(StormResult(1000, [number**2 for number in range(1000)])).passed
    assert not check_accept_slowdown(StormResult(1000)).passed


def test_check_kills_with_missed_kill_points_fails():
    random_trials = [Trial(f"random #{number}.") for number in range(4)]
    boundary_trials = [
        Trial(f"after {EVICTION} #1"),
        Trial(f"after {EVICTION} #2"),
        Trial("after commit #1"),
    ]

    def list_kill_failures(killed, name_filter=""):
        return list_failures(check_kills(random_trials, boundary_trials, killed, name_filter))

    assert list_kill_failures(random_trials + boundary_trials) == []
    assert list_kill_failures(random_trials[:1] + boundary_trials) == ["Runs killed at random points"]
    assert list_kill_failures(random_trials + boundary_trials[1:]) == ["Runs killed at a cluster write"]
    assert list_kill_failures([], "commit") == ["Runs killed at another boundary"]
    assert list_kill_failures([], "no such run") == ["Runs that match --only"]


def build_slack(card_versions, result_reply):
    versions = [Message("C0ONCALL", "1", None, text, ()) for text in card_versions]
    replies = [Message("C0ONCALL", ts, "1", text, ()) for ts, text in (("2", "shop: failing"), ("3", result_reply))]
    cards = versions[-1:]
    return SimpleNamespace(
        cards=cards, history=versions + replies, visible_messages=cards + replies, list_replies=lambda _: replies
    )


@pytest.mark.parametrize(
    ("scenario", "card_versions", "result_reply", "expected_detail"),
    [
        (DENY, ["shop: restart denied", f"shop: healthy {DENIAL_TEXT}"], "restart denied", None),
        (DENY, ["shop: failing", "shop: healthy"], "restart denied", "no version of the card"),
        (DENY, ["shop: restart denied", "shop: healthy"], "restart denied", "does not show the denial"),
        (DENY, ["shop: restart denied", f"shop: unhealthy {DENIAL_TEXT}"], "restart denied", "no card ends"),
        (REVERT, ["shop: was undone", "shop: healthy"], f"was undone by {REVERTING_MANAGER}", None),
        (REVERT, ["shop: was undone", "shop: healthy"], "was undone", "field manager"),
        (REVERT, ["shop: fixed", "shop: was undone", "shop: healthy"], f"was undone by {REVERTING_MANAGER}", "fixed"),
    ],
)
def test_check_messages_with_wrong_outcome_reports_violation(scenario, card_versions, result_reply, expected_detail):
    details = [violation.detail for violation in check_messages(build_slack(card_versions, result_reply), scenario)]
    assert expected_detail in details[0] if expected_detail else details == []


@pytest.mark.parametrize(
    ("write_count", "expected_kinds"), [(1, set()), (2, {ViolationKind.DUPLICATE_WRITE, ViolationKind.WRONG_OUTCOME})]
)
def test_check_writes_with_repeated_reverted_edit_reports_duplicate(write_count, expected_kinds):
    approved_at = VirtualClock()()
    times = [approved_at + timedelta(seconds=number) for number in range(write_count)]
    backends = SimpleNamespace(
        writes=[ClusterWrite(EDIT, "uid", 1, written_at, written_at, "done") for written_at in times]
    )
    environment = SimpleNamespace(
        backends=backends, fleet=SimpleNamespace(evicted=[], edits=["rollback"] * write_count)
    )
    runner = SimpleNamespace(scenario=REVERT, environment=environment, unhealthy_pod_uids=set(), clicked_at=approved_at)
    assert {violation.kind for violation in check_writes(runner)} == expected_kinds
