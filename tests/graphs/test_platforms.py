"""Tests of diagnosis, approval, waves and verification on a platform whose hosts are machines, not pods."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from graphs.actions import ACTIONS, guards
from graphs.actions.draft import Action, Draft
from graphs.causes.analyzer import Analyzer
from graphs.errors import BackendError
from graphs.incident.graph import build_graph
from graphs.incident.serializer import CheckpointSerializer
from graphs.incident.state import build_run_report
from graphs.models.cluster import Target, Workload
from graphs.models.diagnosis import Finding, Host
from graphs.models.fix import Decision, Person
from graphs.models.kinds import KINDS, KindTraits
from graphs.models.run import RunRequest, Subject, TargetResolution
from graphs.models.writes import ClusterFixPause, OperationState, WriteResult
from graphs.verdicts import scoring
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, build_context, inject_fault

MACHINES = "machines"
RESTART_UNIT = Action(
    name="restart_unit",
    permission="restart",
    advice="",
    noun="restart",
    doing="restarting",
    done="{pods} restarted",
    draft=lambda case, hosts: Draft(label="Restart units", pods=hosts, unsafe=[]),
    platform=MACHINES,
)


def detect_stuck_units(case):
    if case.contrast == "clear" and any("pool exhausted" in pattern.example for pattern in case.patterns):
        return Finding(cause="stuck_units", remedy="restart_unit", weight=4, headline="units are stuck", claims=())
    return None


class MachinePlatform:
    """A fake platform that exposes the simulated pods of `fleet` as machines."""

    def __init__(self, fleet):
        self.fleet, self.events = fleet, []

    async def resolve_target(self, subject):
        return TargetResolution(target=self.fleet.target) if subject.name == self.fleet.target.name else None

    async def fetch_workload(self, target):
        return Workload(target=target, uid="service", desired=self.fleet.size, selector=())

    async def list_hosts(self, workload):
        return [
            Host(
                namespace=workload.target.namespace,
                name=instance.name,
                uid=instance.uid,
                ready=self.fleet.is_ready(instance),
                started_at=instance.created_at,
                log_refs=[("journal", False)],
            )
            for instance in self.fleet.pods
        ]

    async def fetch_log(self, namespace, host, container, *, previous, line_count):
        return next(instance.phases[-1][1].log_line for instance in self.fleet.pods if instance.name == host)

    async def check_permissions(self, permission, target, autoscaler):
        return None

    async def apply_operation(self, workload, operation):
        self.fleet.evicted.append(operation.uid)
        self.fleet.replace_pod(next(instance for instance in self.fleet.pods if instance.uid == operation.uid))
        return WriteResult(result="done")

    async def read_operation_state(self, workload, operation, since):
        return OperationState(status="applied" if operation.uid in self.fleet.evicted else "pending")

    async def read_lock(self, target):
        return self.fleet.lock

    async def write_lock(self, workload, lock, now):
        self.fleet.lock = lock
        return True

    async def list_locks(self, namespace):
        return [self.fleet.lock]

    async def read_pause(self, namespace):
        return self.fleet.pause

    async def add_event(self, workload, key, message, now):
        self.events.append(message)


class MemoryLedger:
    def __init__(self):
        self.changes, self.logs = {}, []

    async def load_changes(self, run_id):
        return list(self.changes.values())

    async def record_change(self, run_id, change):
        self.changes[change.wave, change.uid] = change

    async def save_logs(self, run_id, logs):
        self.logs += logs

    async def load_stop_reason(self, run_id):
        return None


@pytest.fixture
def fleet(monkeypatch):
    """Register the platform's kind, collectors, action and analyzer, and return 12 machines of which 3 fail."""
    monkeypatch.setitem(KINDS, "Unit", KindTraits(platform=MACHINES, is_replicated=True, recreates_hosts=True))
    monkeypatch.setitem(guards.SAFETY_COLLECTORS, MACHINES, ())
    monkeypatch.setitem(ACTIONS, RESTART_UNIT.name, RESTART_UNIT)
    monkeypatch.setattr(scoring, "CAUSES", (*scoring.CAUSES, Analyzer(detect_stuck_units)))
    fleet = Fleet(target=Target(namespace="shop", kind="Unit", name="order-service"))
    inject_fault(fleet, fleet.pods[:3], STUCK)
    return fleet


@pytest.fixture
def context(fleet):
    """Return a context in which any use of Kubernetes raises `AttributeError`."""
    return replace(
        build_context(fleet),
        platforms={MACHINES: MachinePlatform(fleet)},
        cluster=SimpleNamespace(name="site"),
        kubernetes=None,
        approvals=lambda target: 1,
        ledger=MemoryLedger(),
    )


async def run_incident(context, before_approval=lambda: None):
    """Diagnose order-service, approve any plan after calling `before_approval`, and return the final report."""
    graph, config = build_graph(InMemorySaver(serde=CheckpointSerializer())), {"configurable": {"thread_id": "run"}}
    request = RunRequest(run_id="run", subject=Subject(name="order-service"))
    state = await graph.ainvoke({"request": request}, config, context=context)
    while interrupts := state.get("__interrupt__"):
        if interrupts[0].value.waits_for == "person":
            before_approval()
            resume = Decision(kind="approved", at=context.clock(), by=Person(id="U1", name="alice"))
        else:
            context.clock.advance_to(interrupts[0].value.until)
            resume = True
        state = await graph.ainvoke(Command(resume=resume), config, context=context)
    return build_run_report(state)


async def test_approved_fix_of_machines_runs_in_waves_and_is_verified(fleet, context):
    failing_names = {instance.name for instance in fleet.pods[:3]}
    report = await run_incident(context)
    assert report.verdict.cause == "stuck_units"
    assert report.verdict.gaps == ()
    assert report.status == "fixed"
    assert {change.name for change in report.applied_changes} == failing_names
    assert [change.wave for change in report.applied_changes] == [1, 2, 2]
    assert {log.pod for log in context.ledger.logs} == failing_names
    assert len(context.platforms[MACHINES].events) == 3
    assert [fix.outcome for fix in fleet.lock.fixes] == ["fixed"]


async def test_fix_of_machines_stops_when_first_replacement_fails(fleet, context):
    fleet.new_pod_behaviour = STUCK
    assert (await run_incident(context)).status == "no_help"
    assert len(fleet.evicted) == 1


async def test_pause_on_platform_stops_approved_fix(fleet, context):
    report = await run_incident(context, lambda: setattr(fleet, "pause", ClusterFixPause(reason="Paused.")))
    assert report.status == "stopped"
    assert fleet.evicted == []


async def test_unreadable_lock_on_platform_blocks_plan(context, monkeypatch):
    async def raise_timeout(target):
        raise BackendError("The lock timed out.")

    monkeypatch.setattr(context.platforms[MACHINES], "read_lock", raise_timeout)
    report = await run_incident(context)
    assert report.verdict.cause == "stuck_units"
    assert report.plan is None


async def test_kubernetes_action_is_blocked_for_machines(context, monkeypatch):
    monkeypatch.setattr(scoring, "CAUSES", scoring.CAUSES[:-1])
    report = await run_incident(context)
    assert report.verdict.cause == "stuck_pods"
    assert report.verdict.blockers
    assert report.plan is None
