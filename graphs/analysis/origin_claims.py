"""Claims and next steps for the ranked origin candidates."""

from collections.abc import Callable

from graphs.analysis.case import Case
from graphs.formatting import format_bytes, format_latency, format_percent, format_rate
from graphs.models.calls import OriginCandidate
from graphs.models.citations import join_sources
from graphs.models.diagnosis import Claim
from graphs.models.origins import SignalChange

SIGNAL_FORMATS: dict[str, tuple[str, Callable[[float], str]]] = {
    "error_ratio": ("errors", format_percent),
    "latency_mean": ("mean latency", format_latency),
    "request_rate": ("traffic", format_rate),
    "cpu": ("CPU", lambda cores: f"{cores * 1000:,.0f}m"),
    "cpu_throttled": ("throttling", format_percent),
    "memory": ("memory", format_bytes),
    "unready_ratio": ("pods not Ready", format_percent),
}
EVENT_LABELS = frozendict(deploy="a deploy just before", restarts="containers restarting")


def describe_candidate(case: Case, candidate: OriginCandidate, prefix: str = "") -> Claim:
    ranking = case.observations.origin_ranking
    sources = [source for change in candidate.changes for source in change.sources]
    if any(change.signal == "deploy" for change in candidate.changes):
        sources.append(f"revisions of {candidate.name}")
    if any(change.signal != "deploy" and not change.sources for change in candidate.changes) and ranking:
        sources.append(ranking.query)
    changes = "; ".join(map(_describe_change, candidate.changes))
    return case.claim(f"{prefix}{candidate.name}: {changes}", source=join_sources(sources))


def _describe_change(change: SignalChange) -> str:
    if change.signal in EVENT_LABELS:
        return EVENT_LABELS[change.signal]
    label, format_value = SIGNAL_FORMATS[change.signal]
    after = "no samples" if change.after is None else format_value(change.after)
    text = f"{label} {format_value(change.before)} → {after}"
    return f"{text} in calls from {change.service} to {change.callee}" if change.callee else text


def list_origin_candidates(case: Case) -> tuple[OriginCandidate, ...]:
    """Return the top origin candidates, or an empty tuple if all of them are the target itself."""
    ranking = case.observations.origin_ranking
    if not ranking:
        return ()
    top_candidates = ranking.candidates[:1] if ranking.confident and ranking.top_candidate else ranking.candidates
    return top_candidates if any(candidate.target != case.target for candidate in top_candidates) else ()


def suggest_origin_check(case: Case) -> str:
    """Return the next step that distinguishes the two top origin candidates."""
    target_candidate = OriginCandidate(name=str(case.target), path=(str(case.target),))
    nearer, farther = sorted([*list_origin_candidates(case), target_candidate][:2], key=lambda item: len(item.path))
    if nearer.name in farther.path:
        callee = farther.path[farther.path.index(nearer.name) + 1]
        return (
            f"Read the log of {nearer.name}. If its calls to {callee} fail or are slow, suspect {farther.name};"
            f" if not, {nearer.name} itself."
        )
    common_caller = [name for name, other in zip(nearer.path, farther.path, strict=False) if name == other][-1]
    return f"Both may be at fault. The log of {common_caller}, or a failing trace, shows which of its calls hurt it."
