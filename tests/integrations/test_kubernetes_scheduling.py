"""Tests of parsing a pod's resources, scheduling rules and GitOps metadata as Kubernetes documents them."""

import json
from datetime import UTC, datetime

import pytest

from graphs.models.cluster import Target
from graphs.models.controllers import GitOps
from graphs.models.kubernetes.pods import PodObject, PodSpec
from integrations.kubernetes.resources import compute_pod_resources
from tests.support.kubernetes_parsers import (
    detect_gitops,
    parse_application,
    parse_object,
    parse_pod,
    parse_template,
    parse_workload,
)

GIB = 2**30
ARGO_TRACKING = {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}


def build_container(name, cpu=None, **fields):
    return {"name": name, "image": "web:1", "resources": {"requests": {"cpu": cpu}} if cpu else {}} | fields


def build_entry(manager, operation, *spec_fields):
    return {"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {f"f:{f}": {} for f in spec_fields}}}


@pytest.mark.parametrize(
    ("spec", "expected_cores"),
    [
        ({"initContainers": [build_container("init", "2")]}, 2),
        ({"initContainers": [build_container("init", "50m")]}, 0.1),
        ({"initContainers": [build_container("proxy", "1", restartPolicy="Always"), build_container("init", "2")]}, 3),
        ({"initContainers": [build_container("init", "2"), build_container("proxy", "1", restartPolicy="Always")]}, 2),
        ({"overhead": {"cpu": "250m"}}, 0.35),
        ({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "250m"}}, 2.25),
        ({"resources": {"limits": {"cpu": "2"}}}, 0.1),
        ({"resources": {"limits": {"cpu": "2"}}, "containers": [build_container("app")]}, 2),
    ],
)
def test_pod_cpu_request_includes_init_containers_and_overhead(spec, expected_cores):
    resources = compute_pod_resources(PodSpec.model_validate({"containers": [build_container("app", "100m")]} | spec))
    assert resources["requests.cpu"] == pytest.approx(expected_cores)


def test_pod_cpu_request_during_downsize_uses_old_value():
    status = {"containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "2"}}}]}
    pod = parse_object(PodObject, {"spec": {"containers": [build_container("app", "1")]}, "status": status})
    assert compute_pod_resources(pod.spec, pod.status)["requests.cpu"] == 2


@pytest.mark.parametrize(
    ("container_limit", "status_limit", "expected_bytes"),
    [(None, None, 4 * GIB), ("2Gi", None, 2 * GIB), ("2Gi", "1Gi", GIB)],
)
def test_parse_pod_derives_memory_limit_from_status_container_and_pod_limits(
    container_limit, status_limit, expected_bytes
):
    def build_limits(limit):
        return {"name": "app"} | ({"resources": {"limits": {"memory": limit}}} if limit else {})

    item = {
        "metadata": {"name": "web", "namespace": "shop", "uid": "1", "creationTimestamp": "2027-01-01T00:00:00Z"},
        "spec": {"resources": {"limits": {"memory": "4Gi"}}, "containers": [build_limits(container_limit)]},
        "status": {"containerStatuses": [build_limits(status_limit)]},
    }
    assert (
        parse_pod(Target(namespace="shop", kind="Pod", name="web"), item).containers[0].memory_limit == expected_bytes
    )


def test_template_includes_only_mandatory_topology_rules():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}
    spec = {
        "containers": [build_container("app")],
        "topologySpreadConstraints": [
            term | {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"},
            term | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"},
        ],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    spread, anti_affinity = parse_template(spec).topology_rules
    assert spread.max_skew == 2
    assert spread.honors_affinity
    assert not spread.honors_taints
    assert anti_affinity.kind == "anti_affinity"


def test_rollout_time_excludes_progress_deadline():
    condition = {"type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": "2027-01-01T00:10:00Z"}
    item = {"metadata": {"uid": "1"}, "spec": {"progressDeadlineSeconds": 600}, "status": {"conditions": [condition]}}
    workload = parse_workload("Deployment", item)
    assert workload.rolled_out_at == datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("policy", ["IfNotPresent", "Ignore"])
def test_detect_gitops_ignores_object_excluded_from_flux_updates(policy):
    metadata = {
        "labels": {"kustomize.toolkit.fluxcd.io/name": "apps"},
        "annotations": {"kustomize.toolkit.fluxcd.io/ssa": policy},
    }
    assert detect_gitops("Deployment", metadata) is None


def test_detect_gitops_with_argo_cd_field_manager_is_confirmed():
    entries = [{"manager": "argocd-controller", "operation": "Update"}]
    metadata = {"labels": {"app.kubernetes.io/instance": "shop"}, "managedFields": entries}
    assert detect_gitops("Deployment", metadata).is_confirmed


@pytest.mark.parametrize(
    ("last_applied", "entries", "is_unmanaged"),
    [
        (json.dumps({"spec": {"template": {}}}), [build_entry("argocd-controller", "Update", "replicas")], True),
        (json.dumps({"spec": {"replicas": 3}}), [], False),
        ("not JSON", [], False),
        (None, [], False),
        (None, [build_entry("argocd-controller", "Apply", "template")], True),
        (
            None,
            [build_entry("argocd-controller", "Apply", "template"), build_entry("kubectl", "Update", "replicas")],
            False,
        ),
        (None, [build_entry("argocd-controller", "Apply", "template", "replicas")], False),
    ],
)
def test_replicas_are_unmanaged_only_if_manifest_omits_them(last_applied, entries, is_unmanaged):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": last_applied} if last_applied else {}
    gitops = detect_gitops("Deployment", {"annotations": ARGO_TRACKING | annotations, "managedFields": entries})
    assert ("replicas" in gitops.unmanaged_fields) == is_unmanaged


@pytest.mark.parametrize(
    ("tool", "spec", "self_heals"),
    [
        ("Flux", {}, True),
        ("Flux", {"suspend": True}, False),
        ("Flux Helm", {}, False),
        ("Flux Helm", {"driftDetection": {"mode": "warn"}}, False),
        ("Flux Helm", {"driftDetection": {"mode": "enabled"}}, True),
        ("Flux Helm", {"driftDetection": {"mode": "enabled"}, "suspend": True}, False),
    ],
)
def test_flux_self_heals_only_with_active_drift_correction(tool, spec, self_heals):
    application = parse_application(GitOps(tool=tool, name="apps"), {"metadata": {"name": "apps"}, "spec": spec})
    assert application.self_heals == self_heals


@pytest.mark.parametrize(
    ("target", "expected"), [({"kind": "Deployment"}, ("replicas",)), ({"name": "other"}, ()), ({"kind": "Job"}, ())]
)
@pytest.mark.parametrize("tool", ["Argo CD", "Flux Helm"])
def test_ignore_rule_applies_only_to_matching_target(tool, target, expected):
    spec = {
        "ignoreDifferences": [target | {"jsonPointers": ["/spec/replicas"]}],
        "driftDetection": {"ignore": [{"target": target, "paths": ["/spec/replicas"]}]},
    }
    gitops = GitOps(tool=tool, name="apps", object_kind="Deployment", object_name="web")
    assert parse_application(gitops, {"metadata": {"name": "apps"}, "spec": spec}).ignored_fields == expected
