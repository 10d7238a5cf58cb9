"""Checks which resources the Kubernetes credentials can read, and which fixes they permit in which namespaces."""

import asyncio
from collections.abc import Sequence
from itertools import compress

from bot.cli.doctor.result import DoctorResult
from graphs.formatting import format_count, format_list
from graphs.models.rbac import RbacRule
from graphs.models.writes import CORDON_LEASE, Permission
from graphs.rbac import list_read_rules
from integrations.kubernetes import permissions
from integrations.kubernetes.api import KubernetesApi

MAX_CHECKED_NAMESPACES = 100


async def check_read_permissions(
    api: KubernetesApi, namespace: str | None, is_namespace_scoped: bool
) -> list[DoctorResult]:
    scope_text = f"in {namespace}" if namespace else "in all namespaces"
    rules = list_read_rules(include_plugins=True)
    missing = await _list_missing_rules(api, rules, namespace)
    out_of_scope = [rule for rule in missing if is_namespace_scoped and not rule.is_namespaced]
    missing_by_warning: dict[str | None, list[RbacRule]] = {}
    for rule in missing:
        if rule not in out_of_scope:
            missing_by_warning.setdefault(rule.warning, []).append(rule)
    missing_required = missing_by_warning.pop(None, [])
    remedy = "Ask for these rights, or keep to one namespace with kubernetes.namespace. The Helm chart brings its own."
    if api.in_cluster:
        remedy = "Give its ServiceAccount these rights. The Helm chart does."
    if missing_required:
        results = [DoctorResult("fail", "Reading", f"may not {_format_rules(missing_required)} {scope_text}", remedy)]
    else:
        granted_count = len(rules) - len(missing)
        results = [DoctorResult("ok", "Reading", f"has {granted_count} of {len(rules)} rights {scope_text}")]
    if out_of_scope:
        results.append(DoctorResult("off", "Reading", "nodes are not seen from within one namespace"))
    for warning, optional_rules in missing_by_warning.items():
        results.append(DoctorResult("warn", "Reading", f"may not {_format_rules(optional_rules)}, {warning}", remedy))
    return results


async def check_fix_permissions(
    api: KubernetesApi, namespace: str | None, workload_namespaces: Sequence[str]
) -> list[DoctorResult]:
    """Return results that list the namespaces in which each action is permitted.

    RBAC rules can be granted per namespace, so each namespace needs its own access review.
    """
    checked_namespaces = [] if namespace else workload_namespaces[:MAX_CHECKED_NAMESPACES]
    # Every fix acquires a Lease, so one access review excludes most namespaces.
    lock_reviews = (permissions.is_allowed(api, permissions.LOCK_RULES[0], name) for name in checked_namespaces)
    candidates = list(compress(checked_namespaces, await asyncio.gather(*lock_reviews)))
    results, is_partial = [], False
    for action in permissions.ACTION_RULES:
        if not (missing := await _list_missing_action_rules(api, action, namespace)):
            results.append(DoctorResult("ok", "Fixes", f"may {action} in {namespace or 'all namespaces'}"))
            continue
        is_partial = True
        reviews = await asyncio.gather(*(_list_missing_action_rules(api, action, name) for name in candidates))
        if allowed := [name for name, missing_rules in zip(candidates, reviews, strict=True) if not missing_rules]:
            results.append(DoctorResult("ok", "Fixes", f"may {action} in {format_list(allowed, 20)}"))
        else:
            remedy = f"To enable it, add a namespace to the Helm value allow.{action}." if api.in_cluster else ""
            results.append(DoctorResult("off", "Fixes", f"{action} is off: may not {_format_rules(missing)}", remedy))
    if is_partial and not namespace and (unchecked_count := len(workload_namespaces) - len(checked_namespaces)):
        text = f"{format_count(unchecked_count, 'more namespace')} not asked about"
        results.append(DoctorResult("off", "Fixes", text, "Name one with -n."))
    return results


async def _list_missing_action_rules(api: KubernetesApi, action: Permission, namespace: str | None) -> list[RbacRule]:
    rules = [rule for rule in permissions.ACTION_RULES[action] if rule not in permissions.EVENT_RULES]
    missing = await _list_missing_rules(api, rules, namespace)
    if action == "cordon" and not missing:
        for requirement in dict.fromkeys(permissions.list_required_permissions(action, CORDON_LEASE, None)):
            if requirement.rule in permissions.LOCK_RULES and not await permissions.is_allowed(api, *requirement):
                missing.append(requirement.rule)
    return missing


async def _list_missing_rules(api: KubernetesApi, rules: Sequence[RbacRule], namespace: str | None) -> list[RbacRule]:
    reviews = await asyncio.gather(*(permissions.is_allowed(api, rule, namespace) for rule in rules))
    return [rule for rule, allowed in zip(rules, reviews, strict=True) if not allowed]


def _format_rules(rules: Sequence[RbacRule]) -> str:
    verbs_by_resource: dict[str, list[str]] = {}
    for rule in rules:
        verbs_by_resource.setdefault(rule.resource, []).append(rule.verb)
    resources_by_verbs: dict[str, list[str]] = {}
    for resource, names in verbs_by_resource.items():
        resources_by_verbs.setdefault("/".join(names), []).append(resource)
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in resources_by_verbs.items())
