"""The RBAC rules that each action's writes require, and access reviews that check them."""

import asyncio
from typing import NamedTuple

from graphs.models.cluster import Target
from graphs.models.rbac import RbacRule, build_rules
from graphs.models.writes import CORDON_LEASE, Permission
from integrations.kubernetes import lease
from integrations.kubernetes.api import KubernetesApi

ACCESS_REVIEW_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

LOCK_RULES = build_rules("create update", "coordination.k8s.io", "leases")
EVENT_RULES = build_rules("create", "", "events")  # optional: a fix proceeds without it
COMMON_FIX_RULES = (*LOCK_RULES, *EVENT_RULES)
EVICTION_RULES = build_rules("create", "", "pods/eviction")
SCALE_RULES = build_rules("get patch", "apps", "deployments/scale")
AUTOSCALER_RULES = build_rules("patch", "autoscaling", "horizontalpodautoscalers")
CORDON_RULES = build_rules("patch", "", "nodes", is_namespaced=False)
# Required in the workload's namespace, besides the read rules. A cordon also requires LOCK_RULES for CORDON_LEASE.
ACTION_RULES: dict[Permission, tuple[RbacRule, ...]] = {
    "restart": (*EVICTION_RULES, *COMMON_FIX_RULES),
    "rollback": (*build_rules("patch", "apps", "deployments statefulsets daemonsets"), *COMMON_FIX_RULES),
    "scale": (*SCALE_RULES, *AUTOSCALER_RULES, *COMMON_FIX_RULES),
    "cordon": (*CORDON_RULES, *EVICTION_RULES, *COMMON_FIX_RULES),
}


class RequiredPermission(NamedTuple):
    rule: RbacRule
    namespace: str
    name: str = ""


async def is_allowed(api: KubernetesApi, rule: RbacRule, namespace: str | None, name: str = "") -> bool:
    """Return whether `rule` is granted. An empty `namespace` means all namespaces, and an empty `name` all objects."""
    resource, _, subresource = rule.resource.partition("/")
    attributes = {"verb": rule.verb, "group": rule.group, "resource": resource, "subresource": subresource}
    scope = {"namespace": namespace} if namespace and rule.is_namespaced else {}
    spec = {"resourceAttributes": attributes | {"name": name} | scope}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec}
    return await api.post_review(ACCESS_REVIEW_PATH, review, lambda response: response["status"]["allowed"] is True)


def list_required_permissions(action: Permission, target: Target, autoscaler: str | None) -> list[RequiredPermission]:
    """Return the permissions that `action` on `target` uses, a subset of its ACTION_RULES."""
    namespace = target.namespace
    by_action = {
        "restart": [RequiredPermission(rule, namespace) for rule in EVICTION_RULES],
        "rollback": [RequiredPermission(RbacRule("patch", "apps", f"{target.kind.lower()}s"), namespace, target.name)],
        "scale": [
            RequiredPermission(rule, namespace, autoscaler or target.name)
            for rule in (AUTOSCALER_RULES if autoscaler else SCALE_RULES)
        ],
        "cordon": [
            *(RequiredPermission(rule, namespace) for rule in (*CORDON_RULES, *EVICTION_RULES)),
            *_list_lock_permissions(CORDON_LEASE),
        ],
    }
    list_leases = RequiredPermission(RbacRule("list", "coordination.k8s.io", "leases"), namespace)
    return [*by_action[action], *_list_lock_permissions(target), list_leases]


def _list_lock_permissions(target: Target) -> list[RequiredPermission]:
    # RBAC cannot restrict `create` to a resource name.
    name = lease.build_lease_name(target)
    return [RequiredPermission(rule, target.namespace, "" if rule.verb == "create" else name) for rule in LOCK_RULES]


async def check_permissions(
    api: KubernetesApi, action: Permission, target: Target, autoscaler: str | None
) -> str | None:
    """Return a blocker naming the first missing permission and how to obtain it, or None if all are granted."""
    required = list_required_permissions(action, target, autoscaler)
    results = await asyncio.gather(*(is_allowed(api, *permission) for permission in required))
    missing = next((permission for permission, allowed in zip(required, results, strict=True) if not allowed), None)
    if not missing:
        return None
    description = f"{missing.rule} in {missing.namespace}" if missing.rule.is_namespaced else str(missing.rule)
    if api.in_cluster:
        remedy = f"To enable this fix, add {target.namespace} to the Helm value allow.{action}."
        return f"triaged may not {description}. {remedy}"
    return f"Kubeconfig context {api.context} may not {description}. Ask for that right, or for someone who has it."
