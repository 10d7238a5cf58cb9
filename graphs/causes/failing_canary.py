import shlex

from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.formatting import format_count
from graphs.models.diagnosis import Finding


def detect_failing_canary(case: Case) -> Finding | None:
    """Return a finding if the suspects are the canary pods of an Argo Rollout, which its controller manages."""
    canary, target = case.workload.canary, case.target
    if not canary or {host.revision for host in case.suspect_hosts} != {canary.revision}:
        return None
    revision_label = f"revision {case.newest_revision.number}" if case.newest_revision else canary.revision
    stable_count = sum(host.revision != canary.revision for host in case.healthy_hosts)
    if not stable_count:
        return None
    stable_pods = format_count(stable_count, "stable pod")
    text = f"Only the canary ({revision_label}) is bad, beside {stable_pods}. {canary.progress}"
    return Finding(
        cause="failing_canary",
        remedy="hand_over",
        weight=7,
        headline=f"the canary, {revision_label}, is failing",
        claims=(case.claim(text, source=f"Rollout {target}"), *describe_suspects(case)),
        next_step="Argo Rollouts is in charge. Abort it to send all traffic to the stable pods now.",
        command=shlex.join(["kubectl", "argo", "rollouts", "abort", target.name, "-n", target.namespace]),
        yields_to=("warming_up",),
    )
