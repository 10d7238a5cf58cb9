"""Points the Kubernetes client at a local server."""

import json
from pathlib import Path

EMPTY_LIST = {"kind": "List", "metadata": {}, "items": []}


def use_kubeconfig(monkeypatch, address, cluster=frozendict(), /, **user):
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": address, **cluster}}],
        "users": [{"name": "test", "user": user}],
    }
    Path("kubeconfig").write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
