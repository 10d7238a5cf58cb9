"""Tests that an action is planned only if every collector that it requires has succeeded."""

import asyncio
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.actions import ACTIONS
from graphs.analysis.collector import Collector
from graphs.errors import BackendError
from graphs.recordings import replay
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import build_context, run_triage

SCENARIO_NAMES = {"restart": "stuck-pods", "rollback": "bad-deploy", "scale": "traffic-surge", "cordon": "bad-node"}
COMMON_KEYS = [
    "traffic",
    "pods",
    "revisions",
    "config_maps",
    "nodes",
    "budgets",
    "events",
    "lock",
    "admission",
    "quotas",
]
REQUIRED_KEYS = {
    "restart": [*COMMON_KEYS, "node_requests"],
    "rollback": [*COMMON_KEYS, "application", "old_config_maps"],
    "scale": [*COMMON_KEYS, "application", "node_requests", "autoscaler", "dependencies"],
    "cordon": [*COMMON_KEYS, "node_requests"],
}


@cache
def record_scenario(action_name):
    fleet = SCENARIOS[SCENARIO_NAMES[action_name]].build_fleet()
    recordings = []
    asyncio.run(run_triage(fleet, replace(build_context(fleet), save_recording=recordings.append)))
    return recordings[0]


def replay_with_statuses(action_name, changed_statuses):
    """Replay the scenario of `action_name` with `changed_statuses`, and return the verdict and the plan.

    The recording keeps all its data and has no gap. A status of None means that the collector has not run.
    """
    recording = record_scenario(action_name)
    statuses = recording.observations.succeeded | changed_statuses
    succeeded = {key: status for key, status in statuses.items() if status is not None}
    observations = recording.observations.model_copy(update={"succeeded": succeeded})
    return replay(recording.model_copy(update={"observations": observations}))


@pytest.mark.parametrize("action_name", ACTIONS)
def test_action_is_planned_when_all_collectors_succeed(action_name):
    _, plan = replay_with_statuses(action_name, {})
    assert plan.action == action_name


@pytest.mark.parametrize("action_name", ACTIONS)
@settings(max_examples=40, deadline=None)
@given(data=st.data())
def test_any_failed_or_skipped_required_collectors_block_plan(action_name, data):
    keys, statuses = st.sampled_from(REQUIRED_KEYS[action_name]), st.sampled_from([False, None])
    verdict, plan = replay_with_statuses(action_name, data.draw(st.dictionaries(keys, statuses, min_size=1)))
    assert plan is None
    assert verdict.blockers
    assert verdict.command is None


@pytest.mark.parametrize("action_name", ACTIONS)
def test_skipping_any_single_required_collector_blocks_plan(action_name):
    assert [key for key in REQUIRED_KEYS[action_name] if replay_with_statuses(action_name, {key: None})[1]] == []


@pytest.mark.parametrize("status", [False, None])
def test_unchecked_permissions_add_blocker(status):
    verdict, _ = replay_with_statuses("restart", {"permission_blocker": status})
    assert verdict.blockers


async def test_failed_collector_declared_by_action_blocks_plan(monkeypatch):
    async def raise_backend_error(context, case):
        raise BackendError("It answered 403.")

    collector = Collector("licences", "the licence server", int, raise_backend_error)
    monkeypatch.setitem(ACTIONS, "restart", replace(ACTIONS["restart"], collectors=[collector]))
    report = await run_triage(SCENARIOS["stuck-pods"].build_fleet())
    assert report.plan is None
    assert [gap.what for gap in report.verdict.gaps] == ["the licence server"]
