"""Gathers the RBAC rules that the reads of `graphs` declare, for the chart and for `doctor`."""

from graphs import targets
from graphs.collectors import pod_logs
from graphs.inspection import collection
from graphs.models.rbac import RbacRule
from graphs.verdicts.scoring import list_built_in_collectors, load_plugin_analyzers


def list_read_rules(*, include_plugins: bool = False) -> list[RbacRule]:
    """Return the distinct RBAC read rules, required ones first. A rule is optional only if all its declarations are."""
    collectors = list_built_in_collectors()
    if include_plugins:
        collectors += [collector for analyzer in load_plugin_analyzers() for collector in analyzer.collectors]
    rules = [rule for collector in collectors for rule in collector.rbac_rules]
    rules += [*pod_logs.RBAC_RULES, *targets.RBAC_RULES, *collection.RBAC_RULES]
    return list(dict.fromkeys(sorted(rules, key=lambda rule: bool(rule.warning))))
