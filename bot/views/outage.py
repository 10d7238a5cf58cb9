"""Renders an outage: one card for a parent incident and its grouped child incidents."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bot.models.incident import ALERT_REPLY_KEY_PREFIX, AffectedService, Incident, ThreadReply
from bot.views import components
from bot.views.components import format_alert, format_incident_name, format_incident_title, render_paragraph
from graphs.formatting import format_count, format_list, truncate_text
from graphs.models.card import Card, Paragraph

MAX_ROWS = 10
SEPARATE_PLANS_NOTE = (
    "Each moves its pods under a plan of its own, which comes once this one is fixed, or with /triage NAME."
)
CallerTree = dict[str, "CallerTree"]


def build_affected_service(incident: Incident, previous: AffectedService | None) -> AffectedService:
    name = format_incident_name(incident)
    path = incident.origin.path if incident.origin else previous.path if previous else (name,)
    alert_names = dict.fromkeys(truncate_text(alert.name, 100) for alert in incident.firing_alerts)
    return AffectedService(name=name, target=incident.target, path=path, alerts=tuple(alert_names))


def build_affected_service_reply(parent: Incident, child: Incident, has_paged: bool) -> ThreadReply | None:
    """Return a reply about `child` for the thread of `parent`, or None if `child` has no new alert name.

    If `has_paged` is set, every alert name already in the outage counts as known.
    """
    reported_services = [service for service in parent.affected_services if has_paged or service.target == child.target]
    known = {name for service in reported_services if not service.recovered for name in service.alerts}
    known |= {alert.name for alert in parent.firing_alerts if has_paged}
    new_alerts = {alert.name: alert for alert in child.firing_alerts if truncate_text(alert.name, 100) not in known}
    if not new_alerts:
        return None
    headline = f"{format_incident_title(parent)}: {format_incident_name(child)} is affected too"
    lines = [format_alert(alert) for alert in new_alerts.values()][:MAX_ROWS]
    card = Card(headline=headline, paragraphs=tuple(render_paragraph(lines, style="bullets")))
    key = f"{ALERT_REPLY_KEY_PREFIX}{child.id}.{child.runs[-1].number}"
    return ThreadReply(key=key, card=card, mentions_approvers=not has_paged)


def describe_outage_scope(incident: Incident) -> str:
    """Return a phrase that counts the affected services of `incident`.

    The phrase is empty if only the origin's own alert is grouped, as for a node.
    """
    services = [service for service in incident.affected_services if len(service.path) > 1]
    unrecovered = [service for service in services if not service.recovered]
    state = "affected" if unrecovered else "recovered"
    return f"{format_count(len(unrecovered or services), 'more service')} {state}" if services else ""


def render_affected_services(incident: Incident) -> Iterator[Paragraph]:
    """Render the tree from the origin to its callers, and list the affected services that do not fit in it."""
    if not incident.affected_services:
        return
    tree: CallerTree = {}
    for service in incident.affected_services:
        subtree = tree
        for name in reversed(service.path):
            subtree = subtree.setdefault(name, {})
    rows = [row for root, callers in tree.items() for row in ((root, ""), *_iter_tree_rows(callers, ""))][:MAX_ROWS]
    recovered = [service for service in incident.affected_services if service.recovered]
    recovered_names = {service.name for service in recovered}
    prefix = f"{incident.namespace}/"
    lines = [f"{indent}{name.removeprefix(prefix)}{' ✓' if name in recovered_names else ''}" for name, indent in rows]
    if scope := describe_outage_scope(incident):
        yield from render_paragraph(lines, scope, "code")
    names_in_tree = {name for name, _ in rows}
    unrecovered = incident.unrecovered_services
    other_names = [service.name.removeprefix(prefix) for service in unrecovered if service.name not in names_in_tree]
    yield from components.render_name_list("Also", other_names)
    notes = [_summarize_alerts("Their alerts", unrecovered), _summarize_alerts("Not resolved yet", recovered)]
    is_node_origin = (origin := incident.origin) and origin.target and not origin.workload
    yield from render_paragraph([*notes, SEPARATE_PLANS_NOTE if is_node_origin and unrecovered else None])


def _iter_tree_rows(callers: CallerTree, indent: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the line prefix of each node in `callers`, depth first."""
    for number, (name, subtree) in enumerate(sorted(callers.items()), 1):
        is_last = number == len(callers)
        yield name, f"{indent}{'└' if is_last else '├'} "
        yield from _iter_tree_rows(subtree, f"{indent}{' ' if is_last else '│'} ")


def _summarize_alerts(label: str, services: Sequence[AffectedService]) -> str | None:
    alert_counts = Counter(alert_name for service in services for alert_name in service.alerts)
    labels = [f"{alert_name} ({count})" if count > 1 else alert_name for alert_name, count in alert_counts.items()]
    return f"{label}: {format_list(labels, 10)}" if alert_counts else None


def render_child_card(incident: Incident, parent: Incident) -> Card:
    """Render the card of an `incident` that is grouped under `parent`. The card offers no fix."""
    state = "part of"
    if incident.verdict and incident.verdict.is_all_clear:
        state = "still alerting, after" if incident.firing_alerts else "recovered, after"
    origin = parent.origin
    name = origin.name if origin and not origin.workload else format_incident_name(parent)
    return Card(
        headline=f"{format_incident_title(incident)}: {state} the outage of {name}, incident {parent.id}",
        paragraphs=tuple(render_paragraph(components.format_alert_groups(incident.alerts))),
    )
