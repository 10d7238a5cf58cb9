"""Runs an incident's graph until its next wait. The caller allows one `advance_incident` per incident at a time."""

import gzip
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, Durability

from bot.incidents.approvals import close_undecided_plan
from bot.incidents.history import StoredIncidentHistory
from bot.incidents.lifecycle import close_incident, request_rerun, start_run
from bot.incidents.reports import save_report
from bot.models.incident import INACTIVITY_TIMEOUT, Incident, Run
from bot.store import Store
from bot.store.incidents import load_incident
from bot.store.thread_replies import add_thread_reply
from bot.views import thread
from graphs.incident.graph import IncidentGraph, NodeFunction, build_graph
from graphs.incident.read_only import run_diagnosis
from graphs.incident.state import TriageState, build_run_report
from graphs.models.fix import Decision, InterruptPayload
from graphs.models.recording import Recording
from graphs.models.run import Outcome, Report, TargetResolution
from graphs.ports import Context

REMINDER_TTL_FRACTION = 0.2  # fraction of the approval TTL that remains when the reminder is sent
MAX_STEP_ATTEMPTS = 8  # bounds the retries of a step that keeps failing or crashing the process
MAX_ATTEMPTS_MESSAGE = f"triaged failed at this step {MAX_STEP_ATTEMPTS} times. Its log says why."
CHECKPOINT_LOST_MESSAGE = "Its saved position is missing, or is not one that this version knows."


@dataclass
class IncidentRunner:
    store: Store
    graph: IncidentGraph
    checkpoints: BaseCheckpointSaver[str]
    context: Context
    on_change: Callable[[], None] = lambda: None

    async def advance_incident(self, incident_id: int) -> Incident:
        """Run all due steps of `incident_id` and return the incident. Idempotent, also after a crash."""
        while True:
            incident = await self.store.read(load_incident, incident_id)
            assert incident
            if incident.closed_at:
                await self._check_for_recurrence(incident)
                return incident
            if until := await self._run_step(incident):
                until = min(until, incident.recheck_at or until)
                if await self.store.incidents.schedule_next_run(incident, until):
                    return incident.model_copy(update={"scheduled_at": until})

    async def _run_step(self, incident: Incident) -> datetime | None:
        """Perform one due step and return None, or return the time at which the next step is due."""
        run, now = incident.active_run, self.context.clock()
        if run and run.attempts >= MAX_STEP_ATTEMPTS:
            await self._abort_run(incident, run, MAX_ATTEMPTS_MESSAGE)
        elif run and run.report.status == "checking":  # interrupted by a crash
            await self.store.runs.increment_attempts(run.id)
            await self.checkpoints.adelete_thread(run.id)
            await self._run_check(incident)
        elif incident.recheck_at and now >= incident.recheck_at:
            await self.store.write(request_rerun, incident.id, "new_kind", now)
        elif run and not run.decision:
            return await self._await_decision(incident, run)
        elif run:
            return await self._resume_run(incident, run)
        elif incident.rerun:
            await self._run_check(await self.store.write(start_run, incident.id, now))
        else:
            return await self._close_or_reschedule(incident)
        return None

    async def _run_check(self, incident: Incident) -> None:
        # A check is read-only, so it is checkpointed only at its end and restarts after a crash.
        run = incident.runs[-1]
        recordings: list[Recording] = []
        context = replace(self.context, save_recording=recordings.append)
        config = _build_thread_config(run.id)
        state = await self.graph.ainvoke({"request": run.report.request}, config, context=context, durability="exit")
        # Popped because timers started during the run keep a reference to its context, and so to this list.
        recording = gzip.compress(recordings.pop().model_dump_json().encode(), compresslevel=1) if recordings else None
        await self._save_report(incident, build_run_report(cast(TriageState, state)), recording)

    async def _await_decision(self, incident: Incident, run: Run) -> datetime | None:
        assert run.report.plan
        now, expiry = self.context.clock(), run.report.plan.expires_at
        if incident.rerun or incident.parent_id or now >= expiry:
            lapse_kind = "recovered" if incident.rerun == "resolved" else "replaced"
            decision = Decision.model_validate({"kind": "expired" if now >= expiry else lapse_kind, "at": now})
            await self.store.write(close_undecided_plan, run.id, decision)
            return None
        remind_at = expiry - self.context.policy.fix.approval_ttl * REMINDER_TTL_FRACTION
        if now < remind_at:
            return remind_at
        reminder = thread.build_expiry_reminder(incident, run, expiry - now)
        await self.store.write(add_thread_reply, incident.id, reminder, now)
        return expiry

    async def _resume_run(self, incident: Incident, run: Run) -> datetime | None:
        try:
            snapshot = await self.graph.aget_state(_build_thread_config(run.id))
        except Exception:  # a corrupt checkpoint; during a database outage the increment fails too
            await self.store.runs.increment_attempts(run.id)
            raise
        if not snapshot.tasks and "outcome" not in snapshot.values:
            await self._abort_run(incident, run, CHECKPOINT_LOST_MESSAGE)
            return None
        command: Command[Any] | None = None  # stays None if no interrupt is pending, as after a crash during a step
        for interrupt in snapshot.interrupts:
            payload = InterruptPayload.model_validate(interrupt.value)
            if payload.waits_for == "time" and self.context.clock() < payload.until and not run.stop_reason:
                return payload.until
            command = Command(resume={interrupt.id: run.decision if payload.waits_for == "person" else True})
        await self.store.runs.increment_attempts(run.id)
        await self._stream_graph(incident, run, command, cast(TriageState, snapshot.values))
        return None

    async def _stream_graph(
        self, incident: Incident, run: Run, command: Command[Any] | None, state: TriageState
    ) -> None:
        """Resume the graph of `run` with `command`, and save the resulting report.

        During a fix, the checkpoint and the report are saved after each step. Any other decision only ends the run, so
        both are saved once.
        """
        saved_report = run.report
        durability: Durability = "sync" if run.is_fixing else "exit"
        async for values in self.graph.astream(
            command, _build_thread_config(run.id), context=self.context, durability=durability, stream_mode="values"
        ):
            state = cast(TriageState, values)
            if (report := build_run_report(state)).status == "fixing" and report != saved_report:
                await self._save_report(incident, saved_report := report)
        if (report := build_run_report(state)) != saved_report or saved_report is run.report:
            await self._save_report(incident, report)

    async def _close_or_reschedule(self, incident: Incident) -> datetime | None:
        now, next_check_at = self.context.clock(), incident.next_check_at
        if incident.should_close(now):
            await self.store.write(close_incident, incident.id, now)
        elif next_check_at and now >= next_check_at:
            await self.store.write(request_rerun, incident.id, "timer", now)
        else:
            return next_check_at or incident.last_activity_at + INACTIVITY_TIMEOUT
        return None

    async def _check_for_recurrence(self, incident: Incident) -> None:
        """Diagnose the closed `incident` if its alerts still fire after its fix, and requeue them on a recurrence.

        The alert source sends no new notification for either a lagging alert or a recurrence.
        """
        if not incident.scheduled_at or self.context.clock() < incident.scheduled_at:
            return
        if incident.firing_alerts:
            verdict = (await run_diagnosis(self.context, incident.subject, alert_firing=True)).verdict
            if not verdict or not verdict.is_all_clear:
                await self.store.alerts.requeue_firing_alerts(incident.id, self.context.clock())
        await self.store.incidents.schedule_next_run(incident, None)

    async def _abort_run(self, incident: Incident, run: Run, reason: str) -> None:
        now = self.context.clock()
        if run.report.status == "checking":
            resolution = TargetResolution(target=incident.target, problem=reason, reason="lookup_failed")
            outcome = Outcome(kind="reported", at=now, detail=reason)
            final_fields: dict[str, object] = {"location": resolution, "outcome": outcome}
        else:
            changes = tuple(await self.store.ledger.load_changes(run.id))
            outcome = Outcome(kind="stopped", at=now, detail=reason)
            final_fields = {"decision": run.decision, "changes": changes, "outcome": outcome}
        await self._save_report(incident, run.report.model_copy(update=final_fields))

    async def _save_report(self, incident: Incident, report: Report, recording: bytes | None = None) -> None:
        await self.store.write(save_report, incident.id, report, self.context.clock(), recording)
        self.on_change()
        if report.outcome:
            await self.checkpoints.adelete_thread(report.request.run_id)


def _build_thread_config(run_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": run_id}}


@asynccontextmanager
async def open_runner(
    store: Store, context: Context, wrap_step: Callable[[str, NodeFunction], NodeFunction] = lambda name, step: step
) -> AsyncIterator[IncidentRunner]:
    context = replace(context, history=StoredIncidentHistory(lambda: nullcontext(store.database)))
    async with store.database.driver.open_checkpointer() as checkpoints:
        graph = build_graph(checkpoints, wrap_step)
        yield IncidentRunner(store, graph, checkpoints, replace(context, ledger=store.ledger))
