"""Alerts, clicks, time, faults and crashes in any order, with the safety invariants checked outside the bot."""

import asyncio
import os
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from integrations.simulated.fleet import Fleet
from lab.slack import SlackStandIn
from tests.bot.conftest import BotHarness, build_empty_database
from tests.simulation import STUCK

APPROVERS = ("U0ALICE", "U0BOB")
CRASH_POINTS = ["fetch_workload", "write_lock", "is_running", "evict_pod", "add_event"]


class IncidentStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.Runner()
        self.stack = AsyncExitStack()
        self.fleet = Fleet()
        self.run_async = self.loop.run
        self.approved_pods = set()  # names of the pods on cards that an approver approved before expiry
        self.evictions = []  # (time, lock holder) of each eviction
        self.violations = []
        self.paused = self.firing = False
        self.crash_point = None
        self.crashed = asyncio.Event()

    @initialize()
    def start_bot(self):
        slack = SlackStandIn(clock=lambda: self.fleet.clock().timestamp(), rate_limits=False)
        self.slack = self.run_async(self.stack.enter_async_context(slack))
        database_path = Path(self.stack.enter_context(TemporaryDirectory()), "db")
        database_path.write_bytes(build_empty_database())
        self.harness = BotHarness(self.fleet, self.slack, f"sqlite:///{database_path}")
        self.stack.push_async_callback(self.harness.stop_bot)
        cluster = self.harness.context.cluster
        cluster.evict_pod = self._wrap_evict(cluster.evict_pod)
        for name in CRASH_POINTS:
            setattr(cluster, name, self._add_crash_point(name, getattr(cluster, name)))
        self.run_async(self.harness.start_bot())
        self.fail_pods(first=0, count=3)
        self.fire_alert("HighErrorRate")

    def teardown(self):
        try:
            if hasattr(self, "harness"):
                self._check_all_incidents_close()
        finally:
            self.run_async(self.stack.aclose())
            self.loop.close()

    def _wrap_evict(self, evict):
        async def evict_with_checks(namespace, name, uid):
            pod = next((pod for pod in self.fleet.pods if pod.uid == uid), None)
            now = self.fleet.clock()
            holder = self.fleet.lock.holder
            same_fix_times = [evicted_at for evicted_at, earlier_holder in self.evictions if earlier_holder == holder]
            rules = {
                "evicted twice": pod,
                "no approval": name in self.approved_pods,
                "paused": not self.paused,
                "never sick": pod and any(behaviour == STUCK for _, behaviour in pod.phases),
                "no Lease": holder,
                "the first wave is one pod": len(same_fix_times) != 1
                or now - same_fix_times[0] >= timedelta(seconds=30),
                "a third restart in a day": len(
                    {fix_holder for evicted_at, fix_holder in self.evictions if now - evicted_at < timedelta(hours=23)}
                    - {holder}
                )
                < 2,
            }
            self.violations += [f"{name}: {violation}" for violation, is_satisfied in rules.items() if not is_satisfied]
            if (result := await evict(namespace, name, uid)).result == "done":
                self.evictions.append((now, holder))
            return result

        return evict_with_checks

    def _add_crash_point(self, name, call):
        async def call_with_failpoint(*args):
            if self.crash_point != (name, "before"):
                result = await call(*args)
                if self.crash_point != (name, "after"):
                    return result
            self.crash_point = None
            self.crashed.set()
            return await asyncio.Future()

        return call_with_failpoint

    async def _run_until_idle(self):
        while True:
            idle = asyncio.create_task(self.harness.bot.wait_until_idle())
            crashed = asyncio.create_task(self.crashed.wait())
            await asyncio.wait([idle, crashed], return_when=asyncio.FIRST_COMPLETED)
            crashed.cancel()
            if not self.crashed.is_set():
                return await idle
            idle.cancel()
            self.crashed.clear()
            await self.harness.start_bot()

    def _list_cards(self):
        return [card for card in self.slack.cards if card.metadata]

    @rule(first=st.integers(0, 11), count=st.integers(1, 4))
    def fail_pods(self, first, count):
        self.fleet.set_behaviour(self.fleet.pods[first : first + count], STUCK)
        self.fleet.clock.advance(minutes=3)

    @rule()
    def recover_pods(self):
        self.fleet.set_behaviour(self.fleet.pods, self.fleet.normal)

    @rule(is_unhealthy=st.booleans())
    def set_replacement_health(self, is_unhealthy):
        self.fleet.new_pod_behaviour = STUCK if is_unhealthy else None

    @rule(backend=st.sampled_from(["prometheus_up", "kubernetes_up"]), seconds=st.sampled_from([5, 60]))
    def simulate_backend_outage(self, backend, seconds):
        setattr(self.fleet, backend, False)
        self.advance_clock(seconds)
        setattr(self.fleet, backend, True)

    @rule(name=st.sampled_from(["HighErrorRate", "HighLatency"]))
    def fire_alert(self, name):
        self.firing |= name == "HighErrorRate"
        self.run_async(self.harness.post_payload(self.harness.build_payload(name)))
        self.run_async(self._run_until_idle())

    @rule()
    def resolve_alert(self):
        if self.firing:
            self.firing = False
            self.run_async(self.harness.post_payload(self.harness.build_payload(status="resolved")))
            self.run_async(self._run_until_idle())

    @rule(user=st.sampled_from([*APPROVERS, "U0MALLORY"]), age=st.sampled_from([0, 0, 0, 1, 3]))
    def click_restart(self, user, age):
        """Click Restart as `user` on the card version that is `age` versions old, as a stale client would."""
        plan_cards = [card for card in self.slack.history if any(label.startswith("Restart") for label in card.buttons)]
        if age < len(plan_cards):
            plan_card = plan_cards[-1 - age]
            expiry = int(plan_card.content.partition("Expires <!date^")[2].partition("^")[0])
            is_current = any(
                card.ts == plan_card.ts and card.blocks[-2] == plan_card.blocks[-2]
                for card in self._list_cards()
                if card.buttons
            )
            if user in APPROVERS and self.fleet.clock().timestamp() < expiry and is_current and not self.paused:
                self.approved_pods |= {line.removeprefix("· ") for line in plan_card.content.splitlines()}
            self.run_async(self.slack.click(plan_card, "Restart", user=user))
            self.run_async(self._run_until_idle())

    @rule(label=st.sampled_from(["Deny", "Stop", "Check again"]))
    def click_other_button(self, label):
        for card in [card for card in self._list_cards() if label in card.buttons][-1:]:
            if label == "Stop":
                self.approved_pods.clear()
            self.run_async(self.slack.click(card, label))
            self.run_async(self._run_until_idle())

    @rule()
    def toggle_pause(self):
        self.run_async(self.slack.send_command("resume" if self.paused else "pause"))
        self.paused = not self.paused
        self.approved_pods.clear()
        self.run_async(self._run_until_idle())

    @rule(seconds=st.sampled_from([5, 20, 45, 45, 130, 1000]))
    def advance_clock(self, seconds):
        self.fleet.clock.advance(seconds=seconds)
        self.run_async(self._run_until_idle())

    @rule(name=st.sampled_from(CRASH_POINTS), side=st.sampled_from(["before", "after"]))
    def set_crash_point(self, name, side):
        self.crash_point = name, side

    @rule(method=st.sampled_from(["chat.postMessage", "chat.update"]), applied=st.booleans())
    def fail_slack_once(self, method, applied):
        self.slack.fail_calls(method, status=502, applied=applied)

    @invariant()
    def assert_invariants(self):
        assert self.violations == []
        idempotency_keys = [
            message.metadata["event_payload"]["id"]
            for message in {version.ts: version for version in self.slack.history}.values()
            if message.metadata
        ]
        assert len(idempotency_keys) == len(set(idempotency_keys)), "a message was posted twice"

    def _check_all_incidents_close(self):
        self.crash_point = None
        for seconds in (60, 60, 700, 700, 86_400, 86_400, 600, *[10] * 5):
            self.advance_clock(seconds)
        self.assert_invariants()
        incidents = self.run_async(self.harness.bot.store.incidents.load_latest(100))
        assert [incident.id for incident in incidents if not incident.closed_at] == []
        assert len(self._list_cards()) == len(incidents)
        assert not {"Stop", "Deny"} & {label for card in self._list_cards() for label in card.buttons}
        assert set(self.fleet.evicted) <= {
            entry.details["uid"]
            for entry in self.run_async(self.harness.list_audit_entries("change"))
            if entry.details["result"] in ("done", "unknown")
        }


TestIncidentStateMachine = IncidentStateMachine.TestCase
TestIncidentStateMachine.settings = settings(
    max_examples=int(os.environ.get("STATE_MACHINE_EXAMPLES", 10)),
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
)
