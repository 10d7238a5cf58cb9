"""Installs the Helm chart in the lab. `lab/recipe.sh build` builds its image."""

import json
import re
import shutil
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Self

import httpx
import yaml

from lab import cluster
from lab.process import run_command
from lab.slack import SlackStandIn

ROOT = Path(__file__).parents[1]
HOST = "10.244.0.1"  # the address at which pods reach the lab's host processes
NAME = NAMESPACE = "triaged"


class CommandFailed(RuntimeError):
    """The image build or Helm exited with an error."""


async def build_image() -> None:
    await _run_checked_command(str(ROOT / "lab/recipe.sh"), "build", "triaged:0.1.0")


class Release:
    """Async context manager that creates a release's volume, and its namespace with the restricted Pod Security
    Standard enforced."""

    def __init__(self, slack: SlackStandIn) -> None:
        self.notes = ""
        self._volume_directory = cluster.get_state_directory() / "volume"
        self._required_values = {
            "cluster": "lab",
            "image": {"repository": "localhost/triaged"},
            "prometheus": {"url": f"http://{HOST}:9090"},
            "slack": {
                "channel": slack.channel,
                "api_url": slack.api_url,
                "bot_token": slack.bot_token,
                "app_token": slack.app_token,
            },
        }

    async def __aenter__(self) -> Self:
        await self._delete_resources()  # clean up after an interrupted run
        self._volume_directory.mkdir()
        await cluster.apply_manifest(
            (ROOT / "lab/config/release.yaml").read_text().replace("@DISK@", str(self._volume_directory))
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        print(await self.fetch_logs())
        await self._delete_resources()

    async def install(self, chart: Path = ROOT / "helm/triaged", /, **values: Any) -> None:
        """Install or upgrade `chart` with `values`, and wait until only the new pods remain and are Ready."""
        command = ["helm", "upgrade", "--install", NAME, str(chart), "-n", NAMESPACE, "-f", "-"]
        self.notes = (await _run_checked_command(*command, stdin=json.dumps(self._required_values | values))).partition(
            "NOTES:"
        )[2]
        await cluster.run_kubectl("rollout", "status", f"deployment/{NAME}", "-n", NAMESPACE, timeout=120)
        if terminating := [f"pod/{pod.name}" for pod in await self.list_pods() if pod.terminating]:
            await cluster.run_kubectl("wait", "--for=delete", "-n", NAMESPACE, *terminating)

    async def uninstall(self) -> None:
        await _run_checked_command("helm", "uninstall", NAME, "-n", NAMESPACE, "--ignore-not-found")

    async def list_pods(self) -> list[cluster.Pod]:
        listing = await cluster.run_kubectl("get", "pods", "-n", NAMESPACE, "--output=json")
        return [cluster.Pod.from_json(pod) for pod in json.loads(listing)["items"]]

    async def fetch_logs(self) -> str:
        return await cluster.run_kubectl(
            "logs", "-n", NAMESPACE, f"--selector=app.kubernetes.io/name={NAME}", "--tail=-1"
        )

    async def fetch_webhook_token(self) -> str:
        """Return the webhook token by running the command from the install notes."""
        return await _run_checked_command("sh", "-c", re.findall("kubectl get secret .*", self.notes)[0])

    async def fetch_cluster_ip(self) -> str:
        return await cluster.run_kubectl(
            "get", f"service/{NAME}", "-n", NAMESPACE, "--output=jsonpath={.spec.clusterIP}"
        )

    async def run_kubectl_as_bot(self, *args: str, stdin: str = "") -> CompletedProcess[str]:
        identity = f"--as=system:serviceaccount:{NAMESPACE}:{NAME}"
        return await run_command(["kubectl", identity, *args], stdin=stdin, timeout=30)

    @asynccontextmanager
    async def configure_receiver(self) -> AsyncIterator[None]:
        """Temporarily configure Alertmanager with the receiver from the install notes. The lab has no DNS, so the
        Service name is replaced by its cluster IP."""
        snippet = re.findall(r"^route:.*?THE_TOKEN}", self.notes, re.DOTALL | re.MULTILINE)[0]
        snippet = snippet.replace("THE_TOKEN", await self.fetch_webhook_token()).replace(
            f"{NAME}.{NAMESPACE}.svc", await self.fetch_cluster_ip()
        )
        original = _get_alertmanager_config_path().read_text()
        config, snippet_config = yaml.safe_load(original), yaml.safe_load(snippet)
        # Use a unique receiver name: with an earlier run's, Alertmanager would suppress the same alert as a repeat.
        snippet_config["receivers"][0]["name"] = snippet_config["route"]["routes"][0]["receiver"] = (
            f"{NAME}-{uuid.uuid4().hex}"
        )
        config["route"] |= snippet_config["route"] | {"receiver": "pager"}
        config["receivers"] = [{"name": "pager"}, *snippet_config["receivers"]]
        try:
            await _configure_alertmanager(yaml.safe_dump(config))
            yield
        finally:
            await _configure_alertmanager(original)

    async def _delete_resources(self) -> None:
        await self.uninstall()
        await cluster.run_kubectl("delete", f"namespace/{NAMESPACE}", f"persistentvolume/{NAME}", "--ignore-not-found")
        shutil.rmtree(self._volume_directory, ignore_errors=True)


def _get_alertmanager_config_path() -> Path:
    return cluster.get_state_directory() / "alertmanager.yml"


async def _configure_alertmanager(text: str) -> None:
    _get_alertmanager_config_path().write_text(text)
    async with httpx.AsyncClient(timeout=10, trust_env=False) as client:
        (await client.post(f"{cluster.ALERTMANAGER_URL}/-/reload")).raise_for_status()


async def _run_checked_command(*command: str, stdin: str = "") -> str:
    cluster.get_state_directory()
    result = await run_command(command, stdin=stdin, timeout=600)
    if result.returncode:
        raise CommandFailed(f"{' '.join(command)}: {result.stderr.strip()}")
    return result.stdout
