"""Safety guards. Each returns an actionable blocker message, or None if the fix may proceed."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from graphs.actions.collectors import ADMISSION, QUOTAS, build_permission_collector
from graphs.actions.draft import Action
from graphs.analysis.case import Case
from graphs.analysis.collector import Collector
from graphs.collectors import initial
from graphs.formatting import format_duration, format_list
from graphs.models.freeze import parse_freeze
from graphs.models.kinds import KUBERNETES
from graphs.models.policy import FixRules
from graphs.models.writes import ActionName, CountedFix, FixLock

DAY = timedelta(days=1)
# By platform, the collectors that must succeed before any action.
SAFETY_COLLECTORS: dict[str, tuple[Collector[Any, Any], ...]] = {
    KUBERNETES: (
        *(initial.TRAFFIC, initial.PODS, initial.REVISIONS, initial.CONFIG_MAPS, initial.NODES, initial.BUDGETS),
        *(initial.EVENTS, initial.LOCK, ADMISSION, QUOTAS),
    )
}


def list_required_collectors(action: Action) -> list[Collector[Any, Any]]:
    """Return the collectors that must succeed before `action` is offered or applied."""
    required = (*SAFETY_COLLECTORS[action.platform], initial.TRAFFIC, initial.PODS, initial.LOCK, *action.collectors)
    return list({collector.key: collector for collector in required}.values())


def list_collectors(action: Action) -> list[Collector[Any, Any]]:
    """Return the collectors that the guards of `action` read."""
    return [*list_required_collectors(action), build_permission_collector(action.permission)]


def check_required_data(case: Case, action: Action) -> str | None:
    """Return a blocker unless every collector that `action` requires has succeeded, so that the guards fail closed."""
    missing = [collector.title for collector in list_required_collectors(action) if not case.has_succeeded(collector)]
    return f"Could not read {', '.join(missing)}, so a {action.noun} cannot be shown to be safe." if missing else None


def check_permissions(case: Case, action: Action) -> str | None:
    """Return a blocker if RBAC denies `action` or the permission check failed. A manual fix is still safe then."""
    if not case.has_succeeded(build_permission_collector(action.permission)):
        return "Could not ask Kubernetes whether it would allow this fix."
    return case.observations.permission_blocker


def check_concurrent_fix(case: Case, holder: str) -> str | None:
    lock = case.observations.lock
    if lock and lock.expires_at and lock.is_held(case.now, holder):
        return f"Another fix holds this workload, for at most {format_duration(lock.expires_at - case.now)} more."
    return None


def list_recent_fixes(case: Case, holder: str) -> list[CountedFix]:
    lock = case.observations.lock or FixLock()
    return [fix for fix in lock.fixes if fix.holder != holder and case.now - fix.at < DAY]


def check_fix_rules(case: Case, action: Action, rules: FixRules, holder: str) -> list[str | None]:
    return [_check_namespace_and_freeze(case, rules), _check_daily_limit(case, action.name, rules, holder)]


def _check_daily_limit(case: Case, action: ActionName, rules: FixRules, holder: str) -> str | None:
    earlier_fixes = [fix for fix in list_recent_fixes(case, holder) if fix.action == action]
    if len(earlier_fixes) < rules.repeats_per_day:
        return None
    ages = " and ".join(format_duration(case.now - fix.at) for fix in earlier_fixes)
    return f"The same was already done {ages} ago. The fault keeps returning, and this only hides it."


def _check_namespace_and_freeze(case: Case, rules: FixRules) -> str | None:
    if case.target.namespace in rules.protected_namespaces:
        return f"{case.target.namespace} is a protected namespace."
    return check_freeze(rules, case.now)


def check_freeze(rules: FixRules, now: datetime) -> str | None:
    freeze = next((text for text in rules.freezes if parse_freeze(text).is_active(now)), None)
    return f"Changes are frozen: {freeze}." if freeze else None


def check_concurrency_limit(running_count: int, rules: FixRules) -> str | None:
    if running_count < rules.at_once:
        return None
    return f"This cluster has as many fixes under way as fix.at_once allows ({rules.at_once})."


def check_rollout(case: Case) -> str | None:
    revisions = {host.revision for host in case.diagnosis.hosts if host.revision}
    if case.newest_revision:
        revisions.add(case.newest_revision.hash)
    if len(revisions) > 1 or case.workload.spec_pending:
        return "A rollout is under way or pending. Let it finish, or undo it."
    return None


def check_operator(case: Case) -> str | None:
    owner = case.workload.managed_by
    return f"{owner} manages it and would undo an edit. Make the change there." if owner else None


def check_quorum(case: Case, ignored_uids: Iterable[str] = ()) -> str | None:
    """Return a blocker if a StatefulSet pod outside `ignored_uids` is unavailable: the fix could break a quorum."""
    hosts = case.observations.hosts if case.target.traits.has_quorum else ()
    names = [host.name for host in hosts if host.uid not in ignored_uids and (host.terminating or not host.ready)]
    if names:
        return f"A member of this StatefulSet is down ({format_list(names, 3)}). One more could end its quorum."
    return None
