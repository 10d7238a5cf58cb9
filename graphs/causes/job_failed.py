from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.models.diagnosis import Finding


def detect_job_failed(case: Case) -> Finding | None:
    """Return a finding if a Job failed or is crashing. No action is offered, because the Job controller retries."""
    job = case.workload.job
    if not job or (job.state != "failed" and "crashing" not in case.symptom_kinds):
        return None
    return Finding(
        cause="job_failed",
        remedy="hand_over",
        weight=7,
        headline=f"Job {job.name} {'failed' if job.state == 'failed' else 'is failing, and still retries'}",
        claims=(*map(case.build_service_symptom_claim, case.diagnosis.symptoms), *describe_suspects(case)),
        next_step="Read its log and mend the cause, then run it again.",
    )
