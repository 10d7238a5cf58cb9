"""Annotates a Deployment as managed by Argo CD, with self-heal enabled."""

import contextlib
import json
from pathlib import Path

from lab import cluster

APPLICATION_CRD = Path(cluster.__file__).with_name("config") / "argocd.yaml"


@contextlib.asynccontextmanager
async def simulate_argo_cd_management(sandbox, workload, application):
    spec = {
        "project": "default",
        "source": {"repoURL": "https://git.example.com/deploy.git", "path": workload.name, "targetRevision": "main"},
        "destination": {"name": "in-cluster", "namespace": sandbox.namespace},
        "syncPolicy": {"automated": {"selfHeal": True}},
    }
    metadata = {"name": application, "namespace": "argocd"}
    manifest = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}
    tracking_annotation = (
        f"argocd.argoproj.io/tracking-id={application}:apps/Deployment:{sandbox.namespace}/{workload.name}"
    )
    await cluster.apply_manifest(APPLICATION_CRD.read_text())
    try:
        await cluster.run_kubectl("wait", "--for=condition=Established", "crd/applications.argoproj.io")
        await cluster.apply_manifest(json.dumps(manifest))
        await sandbox.run_kubectl("annotate", f"deployment/{workload.name}", tracking_annotation)
        yield
    finally:
        await cluster.run_kubectl("delete", f"--filename={APPLICATION_CRD}", "--wait=false")
