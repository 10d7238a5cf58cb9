"""Tests of parsing objects captured from a real Kubernetes API server."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from graphs.analysis.symptoms import detect_symptoms
from graphs.models.cluster import Target, matches_selector
from graphs.models.controllers import GitOps
from graphs.models.diagnosis import Host, PeerBaseline
from graphs.models.policy import Thresholds
from integrations.kubernetes import revisions
from integrations.kubernetes.reader import format_selector
from tests.support.kubernetes_parsers import (
    detect_gitops,
    parse_application,
    parse_node,
    parse_pod,
    parse_template,
    parse_workload,
)

CAPTURES = Path(__file__).parents[1] / "captures"
TARGET = Target(namespace="default", kind="Deployment", name="order-service")


def load_capture(name):
    return json.loads((CAPTURES / f"{name}.json").read_text())


def list_symptom_kinds(pod, elapsed):
    at = pod.containers[0].terminated_at + elapsed
    baseline = PeerBaseline(at=at, limits=Thresholds(), timing=None, quantile=None)
    return [symptom.kind for symptom in detect_symptoms(Host.from_pod(pod), baseline)]


def test_crash_looping_pod_has_crashing_symptom():
    pod = parse_pod(TARGET, load_capture("pod-crashloop"))
    assert list_symptom_kinds(pod, timedelta(seconds=5)) == ["crashing"]
    assert pod.log_refs == (("app", False), ("app", True))
    assert pod.containers[0].memory_limit == 64 * 2**20


def test_pod_with_single_oom_kill_has_no_symptom():
    pod = parse_pod(TARGET, load_capture("pod-oomkilled"))
    assert pod.containers[0].termination_reason == "OOMKilled, exit 137"
    assert list_symptom_kinds(pod, timedelta(seconds=5)) == []


@pytest.mark.parametrize(
    "owner",
    [None, {"kind": "Job", "name": "order-service"}, {"kind": "ReplicaSet", "name": "order-service-canary-5f8"}],
)
def test_pod_with_matching_labels_and_other_owner_is_excluded(owner):
    item = load_capture("pod-crashloop")
    item["metadata"]["ownerReferences"] = [owner | {"controller": True}] if owner else []
    assert parse_pod(TARGET, item) is None


def test_unreachable_node_is_not_ready():
    assert parse_node(load_capture("node-notready")).problems == ("not Ready",)


def test_parsed_template_lists_config_maps_volumes_images_and_node_selectors():
    item = load_capture("pod-crashloop")
    spec = item["spec"] | {"nodeSelector": {"pool": "web"}, "nodeName": ""}
    spec["containers"][0] |= {
        "imagePullPolicy": "Always",
        "envFrom": [{"configMapRef": {"name": "flags", "optional": True}}, {"secretRef": {"name": "db"}}],
    }
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]}
    workload = parse_workload("Deployment", item | {"spec": {"selector": selector, "template": {"spec": spec}}})
    template = workload.template
    assert template.config_maps == {"kube-root-ca.crt": True, "flags": False}
    assert template.empty_dirs == (("data",))
    assert template.mutable_images == (("localhost/order-service:1",))
    assert [matches_selector(template.node_selectors[0], labels) for labels in ({"pool": "web"}, {})] == [True, False]
    assert format_selector(workload.selector) == "app in (a,b)"


def build_pod_template(annotations=None, **container):
    return {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "app", "image": "app:1", **container}]},
    }


def test_template_diff_lists_changes_without_env_values():
    old = build_pod_template(
        env=[{"name": "DB", "value": "hunter1"}], startupProbe={}, resources={"limits": {"memory": "1Gi"}}
    )
    new = build_pod_template(
        image="app:2",
        env=[{"name": "DB", "value": "hunter2"}, {"name": "FLAG"}],
        envFrom=[{"configMapRef": {"name": "flags"}}],
        resources={"limits": {"memory": "512Mi"}},
    )
    assert revisions.diff_templates(old, new)[:6] == [
        "image app:1 → app:2",
        "env FLAG added",
        "env DB changed",
        "memory limit 1Gi → 512Mi",
        "probe start-up removed",
        "field envFrom added",
    ]
    assert "config flags added" in revisions.diff_templates(old, new)
    assert (
        revisions.diff_templates(build_pod_template(), build_pod_template({revisions.RESTART_ANNOTATION: "now"})) == []
    )


def test_template_extracts_hosts_but_not_secrets_from_env():
    env = {
        "PAYMENTS_URL": "http://payments:80/v1",
        "DSN": "postgres://app:hunter2@db.data.svc.cluster.local:5432/shop",
        "BROKERS": "kafka-0:9092,kafka-1:9092",
        "REDIS_HOST": "Redis",
        "DB_PASSWORD": "hunter:2222",
        "MODE": "fast",
    }
    spec = build_pod_template(env=[{"name": name, "value": value} for name, value in env.items()])["spec"]
    assert parse_template(spec).hosts == (
        "payments",
        "db.data.svc.cluster.local",
        "kafka-0",
        "kafka-1",
        "redis",
    )


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (
            {"annotations": {"argocd.argoproj.io/tracking-id": "team_shop:apps/Deployment:a/b"}},
            ("Argo CD", "shop", True),
        ),
        ({"labels": {"app.kubernetes.io/instance": "shop"}}, ("Argo CD", "shop", False)),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, ("Flux", "apps", True)),
        (
            {
                "labels": {
                    "kustomize.toolkit.fluxcd.io/name": "apps",
                    "kustomize.toolkit.fluxcd.io/reconcile": "disabled",
                }
            },
            None,
        ),
    ],
)
def test_detect_gitops_identifies_tool_from_metadata(metadata, expected):
    gitops = detect_gitops("Deployment", metadata)
    assert (gitops and (gitops.tool, gitops.name, gitops.is_confirmed)) == expected


def test_template_lists_required_secrets():
    container = {
        "envFrom": [{"secretRef": {"name": "mail"}}, {"secretRef": {"name": "extras", "optional": True}}],
        "env": [{"name": "DB", "valueFrom": {"secretKeyRef": {"name": "db", "key": "url"}}}],
    }
    spec = build_pod_template(**container)["spec"] | {"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]}
    assert parse_template(spec).secrets == ("db", "mail", "tls")


def test_template_and_rollout_with_null_lists_are_parsed_without_error():
    spec = build_pod_template()["spec"] | {"volumes": [{"name": "empty", "projected": {"sources": None}}]}
    assert parse_template(spec).secrets == ()
    rollout = {"spec": {"template": {"spec": {"containers": None}}}, "status": {"selector": "app=web"}}
    assert format_selector(parse_workload("Rollout", rollout).selector) == "app in (web)"


def parse_rollout_volume(volume):
    """Return the parsed pod template of a Rollout with `volume`.

    The Rollout CRD has no schema for volumes, so the API server returns their null values.
    """
    spec = build_pod_template()["spec"] | {"volumes": [{"name": "data", **volume}]}
    return parse_workload("Rollout", {"spec": {"template": {"spec": spec}}}).template


def test_rollout_volume_with_null_optional_is_required():
    assert "login" in parse_rollout_volume({"secret": {"secretName": "login", "optional": None}}).secrets


def test_rollout_volume_with_null_empty_dir_is_an_empty_dir():
    assert parse_rollout_volume({"emptyDir": None}).empty_dirs == ("data",)


def test_rollout_with_empty_selector_uses_status_selector():
    rollout = {"spec": {"selector": {}}, "status": {"selector": "app=web"}}
    assert format_selector(parse_workload("Rollout", rollout).selector) == "app in (web)"


def test_rollout_between_revisions_has_canary():
    spec = {"strategy": {"canary": {"steps": [{"setWeight": 20}, {"pause": {}}]}}}
    status = {
        "observedGeneration": "3",
        "phase": "Paused",
        "currentPodHash": "new",
        "stableRS": "old",
        "currentStepIndex": 1,
        "canary": {"currentStepAnalysisRunStatus": {"status": "Failed"}},
    }
    workload = parse_workload("Rollout", {"metadata": {"generation": 3}, "spec": spec, "status": status})
    assert not workload.spec_pending
    assert workload.canary.revision == "new"
    assert workload.canary.progress == "The Rollout is Paused at step 2 of 2; its analysis is Failed"


@pytest.mark.parametrize(
    ("automated", "self_heals"),
    [({"selfHeal": True}, True), ({"selfHeal": True, "enabled": False}, False), ({}, False), (None, False)],
)
def test_argo_cd_application_self_heals_only_if_enabled(automated, self_heals):
    spec = {"syncPolicy": {"automated": automated}, "sources": [{"repoURL": "https://git.example/shop"}]}
    application = parse_application(GitOps(tool="Argo CD", name="web"), {"spec": spec})
    assert application.self_heals == self_heals
    assert application.repository == "https://git.example/shop"
