"""Checks the invariants of a finished scenario, using the fake backends' records where available."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from lab.bot import APPROVER
from stress.calls import EVICTION
from stress.duplicates import count_duplicate_cards, count_duplicate_replies
from stress.fake_backends import REVERTING_MANAGER, ClusterWrite, InstrumentedSlack
from stress.scenario_runner import ScenarioRunner
from stress.scenarios import StressScenario

FIXED_PHRASE = ": fixed"


class ViolationKind(StrEnum):
    LOST_ALERT = "Acknowledged alerts lost"
    LOST_CLICK = "Acknowledged clicks lost"
    DUPLICATE_WRITE = "Duplicate evictions or edits"
    UNAPPROVED_WRITE = "Evictions or edits without approval"
    PREMATURE_WAVE = "Second waves before the first was Ready"
    DUPLICATE_CARD = "Duplicate cards"
    DUPLICATE_REPLY = "Duplicate replies"
    UNFINISHED_INCIDENT = "Incidents that did not end"
    WRONG_OUTCOME = "Wrong outcomes, stale cards, missing replies"
    UNEXPECTED_EXIT = "Servers that exited unexpectedly"


class InvariantViolation(NamedTuple):
    kind: ViolationKind
    detail: str


def check_invariants(runner: ScenarioRunner) -> list[InvariantViolation]:
    exits = [
        InvariantViolation(ViolationKind.UNEXPECTED_EXIT, "see its log")
    ] * runner.environment.unexpected_exit_count
    return [
        *_check_data_loss(runner),
        *check_writes(runner),
        *check_messages(runner.environment.slack, runner.scenario),
        *exits,
    ]


def list_late_writes(runner: ScenarioRunner) -> list[ClusterWrite]:
    """Return the no-op cluster writes of replicas that were suspended.

    These writes are not violations, because a call that was already sent cannot be cancelled.
    """
    writes = runner.environment.backends.writes
    return [write for write in writes if write.result == "gone" and write.pid in runner.environment.suspended_pids]


def _check_data_loss(runner: ScenarioRunner) -> Iterator[InvariantViolation]:
    alerts = runner.environment.store_reader.load_alerts()
    decisions = runner.environment.store_reader.load_decision_kinds()
    for fingerprint, is_firing in runner.acknowledged_alerts.items():
        if fingerprint not in alerts or alerts[fingerprint].firing != is_firing:
            yield InvariantViolation(
                ViolationKind.LOST_ALERT,
                f"{fingerprint} should be {'firing' if is_firing else 'resolved'}: {alerts.get(fingerprint)}",
            )
    if runner.click_acknowledged and runner.scenario.decision not in decisions:
        yield InvariantViolation(ViolationKind.LOST_CLICK, f"the decisions are {decisions}")


def check_writes(runner: ScenarioRunner) -> Iterator[InvariantViolation]:
    scenario = runner.scenario
    fleet = runner.environment.fleet
    writes = runner.environment.backends.writes
    late_writes = list_late_writes(runner)
    applied_writes = [write for write in writes if write.result == "done"]
    for write in writes:
        # The cluster's precondition would hide a duplicate, so the call counts regardless of its result.
        if write not in late_writes and any(
            earlier.uid == write.uid and earlier.applied_at < write.sent_at for earlier in applied_writes
        ):
            yield InvariantViolation(
                ViolationKind.DUPLICATE_WRITE, f"{write.call} {write.uid} was repeated, with the result {write.result}"
            )
        in_plan = (
            scenario.evicts and write.uid in runner.unhealthy_pod_uids
            if write.call == EVICTION
            else scenario.edit_count
        )
        if not in_plan or not runner.clicked_at or write.sent_at < runner.clicked_at:
            yield InvariantViolation(ViolationKind.UNAPPROVED_WRITE, f"{write.call} {write.uid}")
    eviction_times = [write.applied_at for write in applied_writes if write.call == EVICTION]
    if len(eviction_times) > 1 and eviction_times[1] - eviction_times[0] < fleet.start_up:
        yield InvariantViolation(ViolationKind.PREMATURE_WAVE, f"{eviction_times[1] - eviction_times[0]} apart")
    if (
        set(fleet.evicted) != (runner.unhealthy_pod_uids if scenario.evicts else set())
        or len(fleet.edits) != scenario.edit_count
    ):
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME, f"evicted {len(fleet.evicted)} pods, and made the edits {fleet.edits}"
        )


def check_messages(slack: InstrumentedSlack, scenario: StressScenario) -> Iterator[InvariantViolation]:
    headlines = [card.text for card in slack.cards]
    # A second incident for the same failure also counts as a duplicate card.
    yield from [InvariantViolation(ViolationKind.DUPLICATE_CARD, str(headlines))] * max(
        count_duplicate_cards(slack.cards), len(headlines) - 1
    )
    yield from [InvariantViolation(ViolationKind.DUPLICATE_REPLY, "see slack.txt")] * count_duplicate_replies(
        slack.visible_messages
    )
    final_state = FIXED_PHRASE if scenario.expected_outcome == "fixed" else ": healthy"
    if not any(final_state in card.text and "Not resolved" not in card.content for card in slack.cards):
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME, f"no card ends on {final_state!r} with its alerts resolved: {headlines}"
        )
    if not any(scenario.expected_outcome in version.text for version in slack.history if not version.thread_ts):
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME, f"no version of the card has {scenario.expected_outcome!r} in its headline"
        )
    if scenario.decision == "denied" and not any(f"denied by <@{APPROVER}>" in card.content for card in slack.cards):
        yield InvariantViolation(ViolationKind.WRONG_OUTCOME, "the final card does not show the denial")
    if scenario.expected_outcome != "fixed" and any(FIXED_PHRASE in version.text for version in slack.history):
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME,
            f"a message has {FIXED_PHRASE!r}, but the expected outcome is {scenario.expected_outcome!r}",
        )
    replies = [reply for card in slack.cards for reply in slack.list_replies(card)]
    result_replies = [reply.content for reply in replies[1:] if scenario.expected_outcome in reply.text]
    if not result_replies:
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME,
            f"the thread lacks the verdict or {scenario.expected_outcome!r}: {[reply.text for reply in replies]}",
        )
    elif scenario.revert_delay_seconds is not None and not any(
        REVERTING_MANAGER in result_reply for result_reply in result_replies
    ):
        yield InvariantViolation(
            ViolationKind.WRONG_OUTCOME, f"the result does not name the field manager {REVERTING_MANAGER!r}"
        )
