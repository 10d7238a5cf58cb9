"""Tests of every edit against the real API server, on objects like those of Helm charts. No pod needs to run."""

import json
import random
from datetime import UTC, datetime

import pytest

from bot.bootstrap.backends import connect_backends
from bot.settings import Settings
from graphs.models.cluster import Target
from graphs.models.writes import Edit
from lab import cluster
from lab.sandbox import Sandbox
from lab.waiting import wait_until
from lab.workload import BAD_IMAGE, Workload

pytestmark = pytest.mark.core

FRAGMENTS = [
    *"&<>\"'\\/\t\n\x7f\u2028üß日本🔥 ",
    "\\u0026",
    "postgres://db/orders?sslmode=require&connect_timeout=5",
    "./migrate 2>&1 && exec ./serve </dev/null",
    "~0~1$(NAME)",
]
KINDS = ["Deployment", "StatefulSet", "DaemonSet"]


@pytest.fixture
async def sandbox():
    sandbox = await Sandbox.create()
    yield sandbox
    await sandbox.delete()


@pytest.fixture
async def adapter():
    async with connect_backends(Settings(prometheus={"url": cluster.PROMETHEUS_URL})) as context:
        yield context.cluster


def generate_manifest(kind, name, seed):
    """Return the manifest of a workload that starts no pod, with random command, environment and annotation text."""
    generator = random.Random(seed)

    def generate_text(fragment_count=8):
        return "".join(generator.choices(FRAGMENTS, k=fragment_count))

    def build_container(container_name):
        env = [{"name": f"VALUE_{index}", "value": generate_text()} for index in range(3)]
        return {
            "name": container_name,
            "image": "localhost/app:1",
            "command": ["sh", "-c", generate_text()],
            "env": env,
        }

    pod = {
        "containers": [build_container("app"), build_container("exporter")],
        "initContainers": [build_container("proxy") | {"restartPolicy": "Always"}],
        "nodeSelector": {"example.test/absent": "true"},
    }
    annotations = {"example.test/config": generate_text(generator.choice([10, 20_000]))}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    spec |= {} if kind == "DaemonSet" else {"replicas": 0}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


async def prepare_rollback(sandbox, adapter, kind="Deployment", seed=0):
    """Create a workload and release a bad image. Return the workload, the rollback edit and the good template."""
    name = f"web-{seed}"
    manifest = json.dumps(generate_manifest(kind, name, seed))
    created = json.loads(await sandbox.run_kubectl("create", "--filename=-", "--output=json", stdin=manifest))
    workload = await adapter.fetch_workload(Target(namespace=sandbox.namespace, kind=kind, name=name))

    async def wait_for_revisions(count):
        async def list_revisions():
            revisions = await adapter.list_revisions(workload)
            return revisions if len(revisions) == count else None

        return await wait_until(list_revisions, 30, f"{count} revisions")

    await wait_for_revisions(1)
    await release_bad_image(sandbox, workload)
    old, new = await wait_for_revisions(2)
    edit = Edit(field="template", name=name, uid=workload.uid, before=new.hash, after=old.hash, text="roll back")
    return workload, edit, created["spec"]["template"]


async def release_bad_image(sandbox, workload, *options, image=BAD_IMAGE):
    await sandbox.run_kubectl(
        "set", "image", f"{workload.target.kind}/{workload.target.name}", f"app={image}", *options
    )


@pytest.mark.parametrize("kind", KINDS)
async def test_rollback_restores_any_pod_template_exactly_once(sandbox, adapter, kind):
    for seed in range(4):
        workload, edit, good_template = await prepare_rollback(sandbox, adapter, kind, seed)
        assert (await adapter.apply_edit(workload, edit)).result == "done"
        assert (await sandbox.get_object(f"{kind}/{edit.name}"))["spec"]["template"] == good_template
        assert (await adapter.read_edit_state(workload, edit, datetime.now(UTC))).status == "applied"
        assert (await adapter.apply_edit(workload, edit)).result == "gone"


@pytest.mark.parametrize(("image", "expected_status"), [(BAD_IMAGE, "reverted"), ("localhost/app:3", "replaced")])
async def test_overwritten_rollback_reports_field_manager(sandbox, adapter, image, expected_status):
    workload, edit, _ = await prepare_rollback(sandbox, adapter)
    prepared_at = datetime.now(UTC).replace(microsecond=0)

    async def is_next_second():  # write times have a resolution of one second
        return datetime.now(UTC).replace(microsecond=0) > prepared_at

    await wait_until(is_next_second, 5, "the next second")
    since = datetime.now(UTC)
    before = await adapter.read_edit_state(workload, edit, since)
    await adapter.apply_edit(workload, edit)
    await release_bad_image(sandbox, workload, "--field-manager=argocd-controller", image=image)
    state = await adapter.read_edit_state(workload, edit, since)
    assert state.status == expected_status
    assert state.manager == "argocd-controller"
    assert state.version != before.version


@pytest.mark.parametrize("field", ["replicas", "minReplicas", "maxReplicas"])
async def test_reverted_scale_up_reports_field_manager(sandbox, adapter, field):
    manifest = generate_manifest("Deployment", "web", 0)
    manifest["spec"]["replicas"] = 1
    await sandbox.run_kubectl("create", "--filename=-", stdin=json.dumps(manifest))
    workload = await adapter.fetch_workload(Target(namespace=sandbox.namespace, kind="Deployment", name="web"))
    uid, before, reference = workload.uid, 1, "deployment/web"
    if field != "replicas":
        autoscaler = await sandbox.apply_manifest(Workload("web").build_autoscaler(max_replicas=2, cpu_percent=50))
        uid, before, reference = autoscaler["metadata"]["uid"], autoscaler["spec"][field], "hpa/web"
    edit, since = (
        Edit(field=field, name="web", uid=uid, before=before, after=before + 1, text="scale"),
        datetime.now(UTC),
    )
    assert (await adapter.apply_edit(workload, edit)).result == "done"
    assert (await adapter.read_edit_state(workload, edit, since)).status == "applied"
    await sandbox.run_kubectl(
        "patch", reference, "--field-manager=flux", f"--patch={json.dumps({'spec': {field: before}})}"
    )
    state = await adapter.read_edit_state(workload, edit, since)
    assert state.status == "reverted"
    assert state.manager == "flux"


async def test_admission_policy_denial_is_reported_with_reason(sandbox, adapter):
    workload, edit, _ = await prepare_rollback(sandbox, adapter)
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}
    namespace_selector = {"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespace_selector},
            "validations": [{"expression": "false", "message": "releases need a ticket"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": sandbox.namespace, "validationActions": ["Deny"]},
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": sandbox.namespace}}
    try:
        for kind, spec in specs.items():
            await sandbox.apply_manifest(header | {"kind": kind, "spec": spec})

        async def is_enforced():
            try:
                await release_bad_image(sandbox, workload, "--dry-run=server", image="localhost/app:3")
            except cluster.KubectlFailed:
                return True
            return False

        await wait_until(is_enforced, 30, "the policy to be enforced")
        result = await adapter.apply_edit(workload, edit)
    finally:
        await cluster.run_kubectl("delete", ",".join(specs), sandbox.namespace, "--ignore-not-found")
    assert result.result == "failed"
    assert "releases need a ticket" in result.detail
