"""Tests of each scenario's verdict, its evidence text and the replay of its recording."""

from dataclasses import replace

import pytest

from graphs import recordings
from graphs.models.recording import Recording
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import build_context, run_triage
from tests.support.scenario_trials import EXPECTED, run_trial

EXPECTED_PHRASES = {
    "stuck-pods": ["These 3 fail 48%; the other 9, 0.2%", "connection pool exhausted", "No deploy for 3 days"],
    "memory-leak": ["96%", "only buys about 9 days"],
    "deadlock": ["work waiting", "nothing serves until"],
    "stale-pool": ["read-only", "Nothing found in its dependencies data/postgres"],
    "bad-deploy": ["2.7.0 → order-service:2.8.0", "does not undo database migrations", "Roll back to 41"],
    "stuck-rollout": ["9 on older revisions are fine"],
    "bad-config": ["order-service-config was edited 25 min ago", "restarted now would read it too"],
    "missing-secret": ['secret "db-login" not found', "Leave the running pods alone"],
    "bad-image": ["ImagePullBackOff"],
    "oom-at-limit": ["app outgrows its limit of 512 MiB", "Raise the memory limit"],
    "traffic-surge": ["2.4 times the usual", "throttled in 60%", "from 12 to 24 replicas"],
    "hpa-at-maximum": ["maxReplicas of autoscaler order-service from 12"],
    "deep-fault": ["it began in shop/ledger, do not restart", "shop/checkout → shop/payments → shop/ledger"],
    "dependency-down": ["data/postgres is down, do not restart", "0 of 3 Ready"],
    "bad-node": ["TCP retransmits on worker-2", "shop/search", "A cordon moves nothing"],
    "unschedulable": ["Insufficient cpu", "1 CPU"],
    "bad-probe": ["probe start-up removed", "Liveness probe failed"],
    "low-traffic": ["1 of 3 requests failed"],
    "cold-start": ["Check again in"],
    "failing-canary": ["revision 42", "kubectl argo rollouts abort"],
    "recovered": ["Up to 20% of requests failed, from about 8 min ago to 6 min ago"],
    "prometheus-down": ["does not mean healthy"],
    "quorum": ["order-service-2", "Multi-Attach error"],
    "budget-blocks": ["Add a replica or relax the budget"],
    "gitops-deploy": ["Argo CD (shop) would undo this", "9f3c2ab", "2.7.0"],
    "third-restart": ["7 h and 3 h ago", "/eviction"],
    "hot-shard": ["Each gets 275/s; a healthy pod gets 50/s"],
}


@pytest.mark.parametrize("name", EXPECTED)
async def test_scenario_yields_expected_verdict_and_identical_replay(name):
    fleet, saved_recordings = SCENARIOS[name].build_fleet(), []
    report = await run_triage(
        fleet, replace(build_context(fleet), save_recording=saved_recordings.append), alert_firing=True
    )
    verdict, plan = report.verdict, report.plan
    assert (verdict.cause, plan and plan.action) == EXPECTED[name]
    assert plan or verdict.next_step or verdict.blockers
    report_text = str(report.model_dump())
    assert [text for text in EXPECTED_PHRASES[name] if text not in report_text] == []
    assert recordings.replay(Recording.model_validate_json(saved_recordings[0].model_dump_json())) == (verdict, plan)


@pytest.mark.parametrize("name", [*EXPECTED, "healthy"])
def test_seeded_scenario_variants_yield_correct_safe_action(name):
    for seed in range(20 if name == "healthy" else 2):
        result = run_trial(name, seed)
        assert result.right_action and not result.harmful, result.description
