"""The supporting claims of a verdict: context for the card, and details that do not fit on it."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from graphs.analysis.case import Case
from graphs.analysis.citations import cite_revisions
from graphs.analysis.comparison import describe_workload
from graphs.analysis.log_patterns import LogPattern
from graphs.analysis.revisions import find_previous_revision, find_rollout_times
from graphs.formatting import format_bytes, format_count, format_duration, format_list, truncate_text
from graphs.models.citations import join_sources
from graphs.models.diagnosis import Claim, Finding, HostCheck

MAX_LISTED_PODS = 20
MAX_LISTED_EVENTS = 5
RECENT_CHANGE = timedelta(hours=6)


def iter_detail_claims(case: Case) -> Iterator[Claim]:
    observations, target = case.observations, case.target
    for symptom in case.diagnosis.symptoms:
        yield case.build_service_symptom_claim(symptom, "Whole service: ")
    for check in case.suspects[:MAX_LISTED_PODS]:
        yield from _describe_pod(case, check)
    if len(case.suspects) > MAX_LISTED_PODS:
        yield case.claim(f"{len(case.suspects) - MAX_LISTED_PODS} more suspects are not listed")
    for pattern in case.patterns:
        yield _describe_log_pattern(case, pattern)
    for summary in observations.dependencies or ():
        yield describe_workload(case, summary)
    yield from _describe_failing_spans(case)
    # Probe failures during startup are irrelevant once the pod is Ready.
    cutoffs = {host.name: host.ready_changed_at if host.ready else host.created_at for host in case.suspect_hosts}
    cutoffs[target.name] = case.now - RECENT_CHANGE
    related = (event for event in observations.events or () if event.object_name in cutoffs)
    events = (event for event in related if event.at >= cutoffs[event.object_name])
    for event in sorted(events, key=lambda event: event.at)[-MAX_LISTED_EVENTS:]:
        text = f"{event.object_name}: {event.reason}: {truncate_text(event.message, 200)}"
        yield Claim(text=text, source=f"warning events in {target.namespace}", at=event.at)


def _describe_pod(case: Case, check: HostCheck) -> Iterator[Claim]:
    host, usage = check.host, case.observations.usage
    for symptom in check.symptoms:
        yield case.build_pod_symptom_claim(
            host, symptom.kind, f"{host.name} on {host.node or 'no node'}: {symptom.text}"
        )
    if usage and host.cpu and host.memory:
        cpu, memory = sum(host.cpu.values()), sum(host.memory.values())
        text = f"{host.name} uses {cpu * 1000:,.0f}m CPU and {format_bytes(memory)}"
        yield case.claim(text, source=join_sources([usage.cpu_query, usage.memory_query]))
    if check.log_gap:
        yield case.claim(f"{host.name}: a log could not be read. {check.log_gap}", source=f"log of {host.name}")


def _describe_log_pattern(case: Case, pattern: LogPattern) -> Claim:
    source = f"{'previous logs' if pattern.previous else 'logs'} of {format_list(pattern.pods, 3)}"
    text = f"Logged {format_count(pattern.count, 'time')}: {truncate_text(pattern.example, 240)}"
    return case.claim(text, source=source)


def _describe_failing_spans(case: Case) -> Iterator[Claim]:
    if not (sample := case.observations.traces):
        return
    for span in sample.failing_spans[:3]:
        span_label = f"{span.service}, {span.operation}" + (f", calling {span.peer}" if span.peer else "")
        traces = format_count(sample.trace_count, "failing trace")
        text = f"Deepest failure in {span.trace_count} of {traces}: {span_label}. {span.error}"
        yield Claim(text=text.strip(), source=sample.source, at=case.now, url=span.url)


def iter_context_claims(case: Case, finding: Finding) -> Iterator[Claim]:
    """Yield the claims that every card shows: the top log pattern and span, recent changes and dependency health."""
    observations = case.observations
    for pattern in case.patterns[:1]:
        yield _describe_log_pattern(case, pattern)
    yield from islice(_describe_failing_spans(case), 1)
    if finding.cause != "bad_revision":
        yield from _describe_recent_changes(case)
    if finding.cause != "dependency_down":
        yield from _describe_dependencies(case)
    if observations.traffic and not observations.traffic.family:
        yield case.claim("It has no request metrics, so this rests on Kubernetes alone", source="metric discovery")


def _describe_dependencies(case: Case) -> Iterator[Claim]:
    """Yield claims about the dependencies. Reporting one as healthy requires both healthy pods and request metrics."""
    observations = case.observations
    passed: list[str] = []
    unmeasured: list[str] = []
    for summary in observations.dependencies or ():
        has_unhealthy_pods = summary.failing_pod_nodes or summary.ready < summary.desired
        if not (summary.is_degraded or summary.symptoms or has_unhealthy_pods):
            (passed if summary.requests_checked else unmeasured).append(str(summary.target))
        elif not summary.is_disabled:
            yield describe_workload(case, summary)
    if passed:
        text = f"Nothing found in its dependencies {format_list(passed)}"
        measured_calls = observations.origin_ranking.measured_calls if observations.origin_ranking else frozenset()
        if case.contrast == "none" and any((str(case.target), name) not in measured_calls for name in passed):
            text += ". The way to them is not measured, so the network may be at fault"
        yield case.claim(text, source="their pods and metrics")
    if unmeasured:
        text = f"The pods of its dependencies {format_list(unmeasured)} are Ready; their requests could not be judged"
        yield case.claim(text, source="their pods")


def _describe_recent_changes(case: Case) -> Iterator[Claim]:
    observations, source = case.observations, cite_revisions(case.diagnosis)
    times, previous, newest = find_rollout_times(case), find_previous_revision(case), case.newest_revision
    if times and newest and previous and case.now - times[1] < RECENT_CHANGE:
        age = format_duration(case.now - times[0])
        text = f"Revision {newest.number} came {age} ago: {format_list(previous.differences, 3)}"
        yield case.claim(text, source=source)
    elif times:
        yield case.claim(f"No deploy for {format_duration(case.now - times[1])}", source=source)
    for config_map in observations.config_maps or ():
        if times and times[1] < config_map.edited_at and case.now - config_map.edited_at < RECENT_CHANGE:
            text = f"ConfigMap {config_map.name} was edited {format_duration(case.now - config_map.edited_at)} ago"
            yield case.claim(text, source=f"ConfigMap {config_map.name}")
    # Ignore the scaling events that the rollout itself caused.
    scalings = [event for event in observations.scaling_events or () if not times or event.at > times[1]]
    for event in sorted(scalings, key=lambda event: event.at)[-1:]:
        yield Claim(text=f"{event.message}, {format_duration(case.now - event.at)} ago", source="events", at=event.at)
