"""The reason code of each refused decision."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from bot.errors import RefusalReason, RefusedError
from bot.incidents.approvals import record_vote, stop_fix
from bot.incidents.lifecycle import request_rerun
from bot.incidents.pauses import pause_fixes, resume_fixes
from bot.models.records import FixPauseRecord
from graphs.models.fix import Decision, Person
from graphs.models.policy import FixRules

ALICE, BOB = Person(id="U0ALICE", name="alice"), Person(id="U0BOB", name="bob")
SHELL_ALICE, SHELL_BOB = Person(id="shell:U0ALICE", name="root"), Person(id="shell:U0BOB", name="root")


@contextmanager
def raises_refusal(reason):
    with pytest.raises(RefusedError) as refusal:
        yield
    assert refusal.value.reason == reason


@pytest.fixture
async def store(harness):
    """Return a store in which incident 1 has a waiting plan. The dispatcher is closed, so no job modifies the store."""
    await harness.fail_three_pods()
    await harness.bot.dispatcher.close(0)
    return harness.bot.store


@pytest.fixture
def approve(harness, store):
    async def record_approval(person, needs_second_approver=False, pod_uids=None, **rules):
        harness.clock.advance(seconds=1)
        vote = Decision(kind="approved", at=harness.clock(), by=person, selected_pod_uids=pod_uids)
        run = (await harness.load_incident(1)).run
        await store.write(record_vote, run.id, vote, needs_second_approver, FixRules(**rules), vote.at)

    return record_approval


async def test_approval_of_decided_plan_is_refused(approve):
    await approve(ALICE)
    with raises_refusal(RefusalReason.ALREADY_DECIDED):
        await approve(BOB)


async def test_approval_after_ttl_is_refused(harness, approve):
    harness.clock.advance_to(harness.clock() + harness.settings.fix.approval_ttl + timedelta(seconds=1))
    with raises_refusal(RefusalReason.PLAN_EXPIRED):
        await approve(ALICE)


@pytest.mark.parametrize(
    ("run_reason", "expected"), [("resolved", RefusalReason.PLAN_WITHDRAWN), ("person", RefusalReason.PLAN_REPLACED)]
)
async def test_approval_after_rerun_request_is_refused(harness, store, approve, run_reason, expected):
    await store.write(request_rerun, 1, run_reason, harness.clock())
    with raises_refusal(expected):
        await approve(ALICE)


async def test_approval_during_pause_is_refused(harness, store, approve):
    await store.write(pause_fixes, FixPauseRecord(by=BOB, at=harness.clock()))
    with raises_refusal(RefusalReason.PAUSED):
        await approve(ALICE)


async def test_approval_during_freeze_is_refused(approve):
    with raises_refusal(RefusalReason.FROZEN):
        await approve(ALICE, freezes=["02:00 to 05:00"])


@pytest.mark.parametrize(
    ("first", "second", "second_pod_uid", "expected"),
    [
        (ALICE, ALICE, "a", RefusalReason.SAME_APPROVER),
        (ALICE, SHELL_ALICE, "a", RefusalReason.SAME_APPROVER),
        (SHELL_ALICE, SHELL_BOB, "a", RefusalReason.SECOND_SHELL_APPROVER),
        (ALICE, BOB, "b", RefusalReason.DISJOINT_SELECTIONS),
    ],
)
async def test_invalid_second_approval_is_refused(approve, first, second, second_pod_uid, expected):
    await approve(first, needs_second_approver=True, pod_uids={"a"})
    with raises_refusal(expected):
        await approve(second, needs_second_approver=True, pod_uids={second_pod_uid})


async def test_stop_of_waiting_plan_is_refused(harness, store):
    run = (await harness.load_incident(1)).run
    with raises_refusal(RefusalReason.FIX_NOT_RUNNING):
        await store.write(stop_fix, run.id, ALICE, harness.clock())


async def test_resume_without_pause_is_refused(harness):
    with raises_refusal(RefusalReason.NOT_PAUSED):
        await harness.bot.store.write(resume_fixes, ALICE, False, harness.clock())


async def test_resume_of_other_users_pause_is_refused(harness):
    await harness.bot.store.write(pause_fixes, FixPauseRecord(by=BOB, at=harness.clock()))
    with raises_refusal(RefusalReason.NOT_PAUSE_OWNER):
        await harness.bot.store.write(resume_fixes, ALICE, False, harness.clock())
