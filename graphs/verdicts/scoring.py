"""Runs the analyzers and selects the finding with the highest weight."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from graphs.actions import ACTIONS, guards
from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.analysis.comparison import describe_suspects, format_unclear_headline
from graphs.causes import CAUSES
from graphs.causes.analyzer import Analyzer, is_severe_workload
from graphs.causes.dependency_down import find_ranked_origin
from graphs.causes.plugins import load_plugins
from graphs.collectors import initial
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.models.diagnosis import Finding, Remedy
from graphs.verdicts.no_suspects import build_no_suspect_verdict


def _is_unexplained_alert(case: Case) -> bool:
    """Return whether the alert of `case` is firing although the workload is within its thresholds."""
    if not case.alert_firing or case.diagnosis.needs_checks:
        return False
    return build_no_suspect_verdict(case.diagnosis, alert_firing=True).cause == "nothing_found"


RANKED_ORIGIN = Analyzer(find_ranked_origin, [DEPENDENCIES], _is_unexplained_alert)


def list_built_in_collectors() -> list[Collector[Any, Any]]:
    """Return the collectors of the graph, and those that its analyzers and actions declare."""
    return [
        *initial.COLLECTORS,
        initial.SCALING_EVENTS,
        *(collector for analyzer in (*CAUSES, RANKED_ORIGIN) for collector in analyzer.collectors),
        *(collector for action in ACTIONS.values() for collector in guards.list_collectors(action)),
    ]


@cache
def load_plugin_analyzers() -> list[Analyzer]:
    return load_plugins(list_built_in_collectors())


def _list_analyzers(case: Case) -> list[Analyzer]:
    return [analyzer for analyzer in (*CAUSES, RANKED_ORIGIN, *load_plugin_analyzers()) if analyzer.applies_to(case)]


def list_analyzer_collectors(case: Case) -> list[CaseCollector[Any]]:
    """Return the collectors of the analyzers that apply to `case`."""
    return [collector for analyzer in _list_analyzers(case) for collector in analyzer.collectors]


def select_finding(case: Case) -> Finding | None:
    """Return the top finding for `case`. If there is none, return "unclear" for a severe workload, else None."""
    findings = _list_findings(case)
    return _score_findings(case, findings) if findings or is_severe_workload(case) else None


def run_analyzers(case: Case) -> Finding:
    """Run the analyzers on `case` and return the top finding, or an "unclear" finding if there is none."""
    return _score_findings(case, _list_findings(case))


def _list_findings(case: Case) -> list[Finding]:
    return [finding for analyzer in _list_analyzers(case) if (finding := analyzer(case))]


def _score_findings(case: Case, findings: Sequence[Finding]) -> Finding:
    """Return the merged `findings` of the remedy with the highest total weight, or "unclear" (no fix) on a tie."""
    findings_by_remedy: dict[Remedy, list[Finding]] = defaultdict(list)
    for finding in _apply_precedence(findings):
        findings_by_remedy[finding.remedy].append(finding)
    ranked = sorted(map(_merge_findings, findings_by_remedy.values()), key=lambda finding: -finding.weight)
    top_findings = [finding for finding in ranked if finding.weight == ranked[0].weight]
    if len(top_findings) == 1:
        return top_findings[0]
    claims = [case.claim(f"Possible: {finding.headline}") for finding in top_findings]
    claims += [*(claim for finding in top_findings for claim in finding.claims), *describe_suspects(case)]
    return Finding(
        cause="unclear",
        remedy="look_outside",
        weight=0,
        headline=format_unclear_headline(case),
        claims=tuple(dict.fromkeys(claims)),
        next_step="The evidence fits more than one cause, so nothing is proposed."
        if top_findings
        else "Their siblings are not clearly better, or have too few requests to tell. Nothing is proposed.",
    )


def _apply_precedence(findings: Sequence[Finding]) -> Iterator[Finding]:
    weights = {finding.cause: finding.weight for finding in findings}
    for finding in findings:
        if weights.keys().isdisjoint(finding.yields_to):
            tied_weights = (weights[cause] for cause in finding.ties_with if cause in weights)
            yield finding.model_copy(update={"weight": min([finding.weight, *tied_weights])})


def _merge_findings(findings: Sequence[Finding]) -> Finding:
    claims = dict.fromkeys(claim for finding in findings for claim in finding.claims)
    top_finding = max(findings, key=lambda finding: finding.weight)
    weight = sum(finding.weight for finding in findings)
    return top_finding.model_copy(update={"claims": tuple(claims), "weight": weight})
