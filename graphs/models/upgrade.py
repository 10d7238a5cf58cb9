"""Converts the JSON of a stored model from an earlier format version to the current one.

Rows, checkpoints and recordings all use `upgrade_fields`. This module imports no model, because a step must keep its
meaning when the models change."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

FORMAT_VERSION = 2

type Fields = dict[str, Any]


class UpgradeStep(NamedTuple):
    """The changes to one type between two format versions, applied in the order of these attributes."""

    renamed: Mapping[str, str] = frozendict()  # old field name to new field name
    added: Fields = {}  # values for the fields that older data may lack
    nested: Mapping[str, str] = frozendict()  # field name to the type name of its object or list of objects
    convert: Callable[[Fields], Fields] | None = None


def upgrade_fields(type_name: str, fields: Fields, version: int) -> Fields:
    """Return `fields`, the JSON of a `type_name`, converted from format `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        fields = apply_step(STEPS[source_version], type_name, fields)
    return fields


def apply_step(steps: Mapping[str, UpgradeStep], type_name: str, value: Any) -> Any:
    """Apply the entry of `steps` for `type_name` to `value`, an object or a list of objects."""
    if isinstance(value, list):
        return [apply_step(steps, type_name, item) for item in value]
    if not isinstance(value, dict) or not (step := steps.get(type_name)):
        return value
    fields = step.added | {step.renamed.get(name, name): item for name, item in value.items()}
    for name in step.nested.keys() & fields.keys():
        fields[name] = apply_step(steps, step.nested[name], fields[name])
    return step.convert(fields) if step.convert else fields


def _set_resolution_reason(fields: Fields) -> Fields:
    reason = "lookup_failed" if fields.pop("blind", False) else None
    return fields | {"reason": reason}


def _copy_pod_fields(fields: Fields) -> Fields:
    pod = fields["pod"]
    containers = pod["containers"]
    start_times = [container["started_at"] for container in containers if container["started_at"]]
    log_refs = [
        *([item["name"], False] for item in containers if item["started_at"] or item["terminated_at"]),
        *([item["name"], True] for item in containers if item["restarts"]),
    ]
    started_at = max(start_times, key=datetime.fromisoformat, default=pod["created_at"])
    identity = {name: pod[name] for name in ("namespace", "name", "uid", "ready")}
    return fields | identity | {"started_at": started_at, "log_refs": log_refs}


def _set_collector_outcomes(fields: Fields) -> Fields:
    """Return `fields` with `succeeded` added. Version 1 stored only failures, as gaps with the collector's title."""
    if not any(fields.values()):
        return fields | {"succeeded": {}}
    failed_titles = {gap["what"] for gap in fields.get("gaps", ())}
    return fields | {"succeeded": {key: failed_titles.isdisjoint(titles) for key, titles in _GAP_TITLES.items()}}


_GAP_TITLES = {
    **{
        key: (key.replace("_", " "),)
        for key in (
            *("traffic", "usage", "history", "pods", "revisions", "config_maps", "nodes", "budgets", "events", "lock"),
            *("dependencies", "stored_logs", "throttling", "autoscaler", "backlog", "node_signals", "neighbours"),
            *("admission", "quotas", "application", "old_config_maps"),
        )
    },
    "traces": ("traces", "calls in traces"),
    "last_hour": ("earlier pods",),
    "scaling_events": ("scalings",),
    "permission_blocker": ("rights",),
    "node_requests": ("requested", "capacity if pods move", "room elsewhere"),
}

_VERSION_1_STEPS = {
    # Runs
    "Report": UpgradeStep(
        nested={
            "request": "RunRequest",
            "location": "TargetResolution",
            "verdict": "Verdict",
            "plan": "Plan",
            "decision": "Decision",
            "changes": "ClusterChange",
            "recovery": "VerificationResult",
        }
    ),
    "RunRequest": UpgradeStep(
        renamed={"denied": "denied_fingerprints", "failed": "failed_actions", "undone": "undone_actions"},
        added={"alert_pods": [], "undone_actions": []},
    ),
    "TargetResolution": UpgradeStep(convert=_set_resolution_reason),
    "Verdict": UpgradeStep(renamed={"usual": "baseline"}, nested={"suspects": "Suspect"}),
    "Suspect": UpgradeStep(renamed={"logs": "log_refs"}),
    "Plan": UpgradeStep(
        renamed={"left_out": "excluded_pods", "convicted_by": "trigger_symptoms"},
        nested={"pods": "Suspect", "excluded_pods": "Suspect"},
    ),
    "Decision": UpgradeStep(renamed={"first": "first_approver", "only": "selected_pod_uids"}),
    "Wave": UpgradeStep(
        renamed={"later": "deferred_pods"},
        added={"wait_reason": None, "waiting_since": None},
        nested={"pods": "Suspect", "deferred_pods": "Suspect"},
    ),
    "ClusterChange": UpgradeStep(added={"field_version": None}),
    "VerificationResult": UpgradeStep(
        renamed={"proven": "verified_count", "look_again_at": "next_check_at", "refused_since": "rejected_since"},
        added={"is_insufficient": False, "rejected_since": None},
    ),
    # Chat
    "Click": UpgradeStep(renamed={"chosen": "selected_values"}, added={"is_external": False}),
    "Mention": UpgradeStep(renamed={"ts": "message_id", "by_outsider": "is_external"}),
    "Card": UpgradeStep(renamed={"stamps": "timestamps"}),
    "ThreadReply": UpgradeStep(
        renamed={"loud": "mentions_approvers"}, nested={"card": "Card", "chart": "ChartRequest"}
    ),
    "ChartRequest": UpgradeStep(renamed={"marks": "markers"}),
    "Silence": UpgradeStep(
        renamed={
            "marker": "idempotency_key",
            "missing": "missing_since",
            "tried": "was_attempted",
            "blind": "lookup_failed",
        }
    ),
    # Diagnoses
    "Recording": UpgradeStep(
        renamed={"readings": "observations"},
        nested={"request": "RunRequest", "workload": "Workload", "observations": "Observations"},
    ),
    "Diagnosis": UpgradeStep(
        renamed={
            "readings": "observations",
            "yardstick": "peer_baseline",
            "usual": "baseline",
            "flagged": "flagged_pods",
        },
        nested={
            "workload": "Workload",
            "observations": "Observations",
            "hosts": "Host",
            "peer_baseline": "PeerBaseline",
        },
    ),
    "HostTask": UpgradeStep(
        renamed={"yardstick": "peer_baseline"},
        added={"platform": "kubernetes"},
        nested={"host": "Host", "peer_baseline": "PeerBaseline"},
    ),
    "HostCheck": UpgradeStep(nested={"host": "Host"}),
    "Host": UpgradeStep(nested={"pod": "Pod"}, convert=_copy_pod_fields),
    "PeerBaseline": UpgradeStep(
        renamed={"slowest_usual": "slowest_normal", "idle_below": "idle_threshold"}, added={"recent_seconds": 120}
    ),
    "Observations": UpgradeStep(
        renamed={
            "leads": "origin_ranking",
            "scalings": "scaling_events",
            "requested": "node_requests",
            "refusal": "permission_blocker",
        },
        added={
            **dict.fromkeys(("machines", "omitted_pods", "deleted_pods", "admission", "scheduled_pods")),
            "results": {},
        },
        nested={
            "pods": "Pod",
            "omitted_pods": "Pod",
            "traffic": "Traffic",
            "last_hour": "Traffic",
            "latency": "Latency",
            "usage": "Usage",
            "history": "RequestHistory",
            "revisions": "Revision",
            "nodes": "Node",
            "budgets": "PodDisruptionBudget",
            "lock": "FixLock",
            "dependencies": "WorkloadSummary",
            "neighbours": "WorkloadSummary",
            "origin_ranking": "OriginRanking",
            "traces": "TraceSample",
            "autoscaler": "Autoscaler",
            "backlog": "QueueBacklog",
            "application": "Application",
            "quotas": "Quota",
        },
        convert=_set_collector_outcomes,
    ),
    # Kubernetes objects
    "Workload": UpgradeStep(
        renamed={"updated_by_hand": "has_manual_updates"}, nested={"template": "PodTemplate", "gitops": "GitOps"}
    ),
    "Revision": UpgradeStep(nested={"template": "PodTemplate"}),
    "PodTemplate": UpgradeStep(
        renamed={"node_choices": "node_selectors", "needs": "resources"},
        added={"topology_rules": [], "required_objects": [], "claim_templates": [], "always_pulls": False},
    ),
    "GitOps": UpgradeStep(
        renamed={"certain": "is_confirmed"},
        added={
            **dict.fromkeys(("object_kind", "object_namespace", "object_name"), ""),
            "namespace": None,
            "unmanaged_fields": [],
            "contested_fields": [],
            "ignored_fields": [],
        },
    ),
    "Pod": UpgradeStep(renamed={"gone_by": "deletion_timestamp"}, nested={"containers": "Container"}),
    "Container": UpgradeStep(
        renamed={"died_at": "terminated_at", "death": "termination_reason", "last_life_seconds": "last_run_seconds"}
    ),
    "Node": UpgradeStep(renamed={"cordoned_by_us": "cordoned_by_bot"}),
    "PodDisruptionBudget": UpgradeStep(
        renamed={
            "allowed": "disruptions_allowed",
            "healthy": "current_healthy",
            "needed": "desired_healthy",
            "expected": "expected_pods",
        }
    ),
    "Autoscaler": UpgradeStep(renamed={"wants_more": "is_limited_by_maximum"}, nested={"gitops": "GitOps"}),
    "Application": UpgradeStep(added={"ignored_fields": []}),
    "Quota": UpgradeStep(renamed={"left": "remaining"}),
    "FixLock": UpgradeStep(added={"target": None}, nested={"fixes": "CountedFix"}),
    "CountedFix": UpgradeStep(added={"origin": "server", "approved_by": "", "summary": "", "outcome": None}),
    # Metrics and traces
    "Traffic": UpgradeStep(added={"total": None, "sampling": {"interval": 0, "delay": 0, "lookbehind": 0}}),
    "Latency": UpgradeStep(added={"mean_query": "", "total_mean": None}),
    "Usage": UpgradeStep(added={"memory_total": None, "cpu_total": None}),
    "RequestHistory": UpgradeStep(added={"mean_query": "", "yesterday_query": ""}),
    "QueueBacklog": UpgradeStep(renamed={"now": "current"}, added={"earlier_query": ""}),
    "WorkloadSummary": UpgradeStep(
        renamed={"bad_nodes": "failing_pod_nodes", "pods": "pod_count", "trouble_since": "unhealthy_since"},
        added={"is_spec_fault": False, "sources": [], "requests_checked": True},
    ),
    "OriginRanking": UpgradeStep(
        renamed={"best": "candidates", "measured": "measured_services", "bad_calls": "degraded_calls"},
        nested={"candidates": "OriginCandidate"},
    ),
    "OriginCandidate": UpgradeStep(
        renamed={"shifts": "changes", "share": "alert_share"}, nested={"changes": "SignalChange"}
    ),
    "SignalChange": UpgradeStep(added={"sources": []}),
    "TraceSample": UpgradeStep(
        renamed={"traces": "trace_count", "deepest": "failing_spans"}, nested={"failing_spans": "FailingSpan"}
    ),
    "FailingSpan": UpgradeStep(renamed={"traces": "trace_count"}),
}

# By the version that the steps convert from, then by type name. A type without an entry is unchanged.
STEPS: Mapping[int, Mapping[str, UpgradeStep]] = frozendict({1: _VERSION_1_STEPS})
