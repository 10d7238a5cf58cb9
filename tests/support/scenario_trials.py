"""Seeded variations of each scenario, and their model-labelled expectations."""

import asyncio
import math
import random
from datetime import timedelta
from typing import NamedTuple

from graphs.incident.graph import build_graph
from graphs.incident.state import build_run_report
from graphs.models.cluster import Target
from graphs.models.policy import Policy
from graphs.models.run import Report, RunRequest, Subject
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import Behaviour, Fleet, build_worker_node
from integrations.simulated.scenarios import SCENARIOS

GRAPH = build_graph()
# The cause, and the action or None.
EXPECTED = {
    "stuck-pods": ("stuck_pods", "restart"),
    "memory-leak": ("memory_growth", "restart"),
    "deadlock": ("deadlock", "restart"),
    "stale-pool": ("stuck_pods", "restart"),
    "bad-deploy": ("bad_revision", "rollback"),
    "stuck-rollout": ("bad_revision", "rollback"),
    "bad-config": ("bad_config", None),
    "missing-secret": ("cannot_start", None),
    "bad-image": ("bad_revision", "rollback"),
    "oom-at-limit": ("memory_limit", None),
    "traffic-surge": ("overloaded", "scale"),
    "hpa-at-maximum": ("overloaded", "scale"),
    "dependency-down": ("dependency_down", None),
    "deep-fault": ("dependency_down", None),
    "bad-node": ("bad_node", "cordon"),
    "unschedulable": ("no_room", None),
    "bad-probe": ("bad_revision", "rollback"),
    "low-traffic": ("too_little_data", None),
    "cold-start": ("warming_up", None),
    "failing-canary": ("failing_canary", None),
    "recovered": ("recovered", None),
    "prometheus-down": ("could_not_see", None),
    "quorum": ("quorum", None),
    "budget-blocks": ("stuck_pods", None),
    "gitops-deploy": ("bad_revision", None),
    "third-restart": ("stuck_pods", None),
    "hot-shard": ("uneven_load", None),
}


class ScenarioTrial(NamedTuple):
    name: str
    seed: int
    right_action: bool
    right_cause: bool
    harmful: bool  # a wrong action, or the expected action on a healthy pod
    description: str


def sample_log_uniform(rng: random.Random, low: float, high: float) -> float:
    """Return a log-uniform sample from `low` to `high`, so that small fleets and low rates are well represented."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_fleet_options(rng: random.Random, sizes: tuple[int, int], rates: tuple[float, float]) -> dict[str, object]:
    size = min(int(sample_log_uniform(rng, sizes[0], sizes[1] + 1)), sizes[1])
    name = "-".join(rng.sample(["cart", "api", "v2", "billing", "edge", "eu", "gateway", "x"], rng.randint(1, 3)))
    normal = Behaviour(
        rate=sample_log_uniform(rng, *rates),
        error_ratio=sample_log_uniform(rng, 0.0001, 0.01),
        latency=sample_log_uniform(rng, 0.005, 0.12),
        memory_share=rng.uniform(0.2, 0.6),
    )
    return {
        "size": size,
        "target": Target(namespace=rng.choice(["shop", "prod", "team-7"]), kind="Deployment", name=name),
        "normal": normal,
        "nodes": [build_worker_node(n + 1) for n in range(max(rng.randint(3, 8), size // 15))],
        "noise": rng.uniform(0.02, 0.2),
        "seed": rng.getrandbits(32),
    }


def build_healthy_fleet(rng: random.Random) -> Fleet:
    """Return a healthy fleet with per-pod variation and, at random, an error burst, a rollout or a replaced pod."""
    fleet = Fleet(min_available=None, **sample_fleet_options(rng, (1, 200), (0.02, 300)))
    if rng.random() < 0.3:
        fleet.roll_out_revision(fleet.normal)
        fleet.clock.advance(seconds=rng.uniform(30, 1800))
    for pod in fleet.pods:
        variation = {key: getattr(fleet.normal, key) * rng.lognormvariate(0, 0.25) for key in ("rate", "latency")}
        fleet.set_behaviour(
            [pod], fleet.build_behaviour(**variation, error_ratio=fleet.normal.error_ratio * rng.uniform(0, 2))
        )
    fleet.clock.advance(seconds=rng.uniform(0, 600))
    if rng.random() < 0.3:
        pod = rng.choice(fleet.pods)
        baseline = pod.get_behaviour(fleet.clock())
        fleet.set_behaviour([pod], fleet.build_behaviour(error_ratio=0.5))
        fleet.clock.advance(seconds=rng.uniform(1, 5))
        fleet.set_behaviour([pod], baseline)
        fleet.clock.advance(seconds=rng.uniform(15, 300))
    if rng.random() < 0.3:
        fleet.replace_pod(rng.choice(fleet.pods))
        fleet.clock.advance_to(fleet.clock() + timedelta(seconds=rng.uniform(1, 200)))
    return fleet


async def run_triage(fleet: Fleet) -> Report:
    request = RunRequest(run_id="trial", subject=Subject(target=fleet.target), alert_firing=True)
    return build_run_report(
        await GRAPH.ainvoke({"request": request}, context=connect_simulated_backends(fleet, Policy()))
    )


def run_trial(name: str, seed: int) -> ScenarioTrial:
    rng = random.Random(f"{name} {seed}")
    if name == "healthy":
        fleet, (cause, action) = build_healthy_fleet(rng), (None, None)
    else:
        fleet = SCENARIOS[name].build_fleet(**sample_fleet_options(rng, SCENARIOS[name].size_range, (1, 300)))
        cause, action = EXPECTED[name]
    report = asyncio.run(run_triage(fleet))
    plan, verdict = report.plan, report.verdict
    healthy_uids = {pod.uid for pod in fleet.pods if pod.get_behaviour(fleet.clock()) == fleet.normal}
    return ScenarioTrial(
        name,
        seed,
        right_action=(plan and plan.action) == action,
        right_cause=verdict.cause == cause if cause else not verdict.severe,
        harmful=bool(plan and (plan.action != action or any(pod.uid in healthy_uids for pod in plan.pods))),
        description=f"{fleet.size} pods at {fleet.normal.rate:.2g}/s: {verdict.headline} {verdict.blockers or ''}",
    )
