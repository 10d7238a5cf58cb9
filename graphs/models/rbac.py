"""Kubernetes RBAC rules, from which the chart's roles and the checks of `doctor` are generated."""

from dataclasses import dataclass, field

GITOPS_WARNING = "which matters only with Argo or Flux"


@dataclass(frozen=True)
class RbacRule:
    verb: str
    group: str
    resource: str  # or resource/subresource
    is_namespaced: bool = field(default=True, compare=False)
    warning: str | None = field(default=None, compare=False)  # makes the rule optional; `doctor` shows it if denied

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


def build_rules(
    verbs: str, group: str, resources: str, *, is_namespaced: bool = True, warning: str | None = None
) -> tuple[RbacRule, ...]:
    """Return one rule for each pair of the space-separated `verbs` and `resources`."""
    return tuple(
        RbacRule(verb, group, resource, is_namespaced, warning)
        for resource in resources.split()
        for verb in verbs.split()
    )
