"""Tests of the documented chart values for mounting runbooks, with real Helm."""

import re
from pathlib import Path

import yaml

from tests.servers.test_chart import get_pod_template, load_pod_settings, render_chart


def test_documented_values_mount_runbooks_at_configured_directory(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/helm.md").read_text("utf-8")
    objects = render_chart(**yaml.safe_load(re.findall("```yaml\n(.*?)```", page, re.DOTALL)[-1]))
    settings = load_pod_settings(objects, monkeypatch)
    pod, directory = get_pod_template(objects)["spec"], str(settings.runbooks.directory)
    (mount,) = (candidate for candidate in pod["containers"][0]["volumeMounts"] if candidate["mountPath"] == directory)
    assert {"name": mount["name"], "persistentVolumeClaim": {"claimName": "runbooks"}} in pod["volumes"]
