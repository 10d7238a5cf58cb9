"""The nodes that run for each wave of an approved plan: recheck, fix and verify."""

from langgraph.runtime import Runtime
from langgraph.types import interrupt

from graphs.errors import BackendError
from graphs.incident.state import TriageState, build_fix_run
from graphs.models.fix import InterruptPayload, VerificationResult
from graphs.models.run import Outcome, TimelineEntry
from graphs.ports import Context
from graphs.remediation.executor import execute_wave
from graphs.remediation.measurement import WaveMeasurement
from graphs.remediation.recheck import EditOverwrittenError, PlanInvalidatedError, build_next_wave


async def recheck_plan(state: TriageState, runtime: Runtime[Context]) -> TriageState:
    context = runtime.context
    try:
        wave, timeline = await build_next_wave(build_fix_run(state, context), state.get("wave"))
    except PlanInvalidatedError as invalidation:
        outcome = Outcome(kind=invalidation.kind, at=context.clock(), detail=str(invalidation))
        if isinstance(invalidation, EditOverwrittenError):  # it supersedes the last wave's result
            return {"outcome": outcome, "recovery": invalidation.result}
        return {"outcome": outcome}
    except BackendError as error:
        return {"outcome": Outcome(kind="stopped", at=context.clock(), detail=f"Could not recheck. {error}")}
    return {"wave": wave, "timeline": timeline}


async def route_after_recheck(state: TriageState) -> str:
    return "report" if "outcome" in state else "fix"


async def apply_wave(state: TriageState, runtime: Runtime[Context]) -> TriageState:
    run, wave = build_fix_run(state, runtime.context), state["wave"]
    timeline = await execute_wave(run, wave)
    detail = wave.wait_reason or "Measuring the result"
    result = VerificationResult(state="too_early", detail=detail, verified_count=run.verified_count)
    return {"changes": await run.ledger.load_changes(run.id), "recovery": result, "timeline": timeline}


async def verify_wave(state: TriageState, runtime: Runtime[Context]) -> TriageState:
    """Return the wave's verification result. Waits by interrupting the run, so that it blocks no worker."""
    run = build_fix_run(state, runtime.context)
    if run.last_result and run.last_result.next_check_at:
        interrupt(InterruptPayload(waits_for="time", until=run.last_result.next_check_at))
    result = await WaveMeasurement(run, state["wave"]).measure_wave()
    has_passed = result.state == "more_to_do" and result.snapshot
    timeline = [TimelineEntry(at=run.context.clock(), text=result.detail)] if has_passed else []
    return {"recovery": result, "timeline": timeline}


async def route_after_verify(state: TriageState) -> str:
    assert state["recovery"]
    return {"too_early": "verify", "more_to_do": "recheck"}.get(state["recovery"].state, "report")
