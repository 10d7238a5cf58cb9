"""The verdict for a node."""

from graphs.analysis.case import Case
from graphs.analysis.node_health import NODE_THRESHOLDS, list_affected_workloads
from graphs.formatting import format_count, format_list
from graphs.models.diagnosis import Claim, Finding, Verdict
from graphs.verdicts.builder import build_verdict
from graphs.verdicts.details import iter_detail_claims
from graphs.verdicts.no_suspects import ALERT_STILL_FIRES, COULD_NOT_SEE, NOTHING_FOUND


def build_node_verdict(case: Case, finding: Finding | None) -> Verdict:
    diagnosis, observations = case.diagnosis, case.observations
    if observations.nodes is None or observations.pods is None:
        return build_verdict(diagnosis, "could_not_see", COULD_NOT_SEE, next_step="Check Kubernetes.")
    failing, workloads = case.filter_failing_checks(case.suspects), list_affected_workloads(case)
    unhealthy_uids = {check.host.uid for check in case.checks if not check.host.ready}
    unhealthy_uids |= {check.host.uid for check in failing}
    claims = _describe_pods(case, len(unhealthy_uids), workloads)
    if finding:
        return build_verdict(
            diagnosis,
            finding.cause,
            finding.headline,
            claims=(*finding.claims, *claims),
            details=tuple(iter_detail_claims(case)),
            suspects=tuple(check.suspect for check in failing),
            next_step=finding.next_step,
            command=finding.command,
            origin=finding.origin,
            check_again_at=finding.check_again_at,
        ).model_copy(update={"severe": True})
    if observations.node_signals is None:
        return build_verdict(diagnosis, "could_not_see", COULD_NOT_SEE, claims=claims, next_step="Check Prometheus.")
    is_healthy = not (case.alert_firing or unhealthy_uids or workloads or observations.gaps)
    return build_verdict(
        diagnosis,
        "healthy" if is_healthy else "nothing_found",
        "healthy" if is_healthy else NOTHING_FOUND,
        claims=(_describe_passed_checks(case), *claims),
        next_step=ALERT_STILL_FIRES if case.alert_firing else "",
    ).model_copy(update={"severe": False})


def _describe_pods(case: Case, unhealthy_count: int, affected_workloads: list[str]) -> list[Claim]:
    name, signals = case.target.name, case.observations.node_signals
    text = f"{unhealthy_count} of its {format_count(len(case.checks), 'pod')} are crashing or not Ready"
    claims = [case.claim(text, source=f"pods on {name}")]
    if affected_workloads:
        text = f"Workloads with a bad pod there: {format_list(affected_workloads)}"
        claims.append(case.claim(text, source=f"pods on {name}"))
    if signals is not None and not any(name in gauge.values for gauge in signals.values()):
        claims.append(case.claim("Prometheus has no node-exporter samples for it", source="node-exporter metrics"))
    return claims


def _describe_passed_checks(case: Case) -> Claim:
    name, observations = case.target.name, case.observations
    signals = (observations.node_signals or {}).items()
    labels = [NODE_THRESHOLDS[signal][0] for signal, gauge in signals if name in gauge.values]
    text = f"Checked on the node itself: {', '.join(['Kubernetes conditions', *labels])}"
    if any(node.name == name and node.cordoned for node in observations.nodes or ()):
        text += ". It is cordoned"
    return case.claim(text, source=f"Node {name}")
