"""Implementation of `triaged init`: writes an initial settings file, which is also the Helm chart's values file."""

import json
import re
import shlex
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from bot.errors import UsageError
from bot.settings.loader import DEFAULT_SETTINGS_FILE, build_settings
from graphs.errors import BackendError
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.monitoring import MonitoringService, discover_monitoring_services
from integrations.kubernetes.reader import ApiReader

MAX_ALTERNATIVE_URLS = 5
EXAMPLE_URLS = {
    "prometheus": "http://prometheus.monitoring.svc:9090",
    "alertmanager": "http://alertmanager.monitoring.svc:9093",
}
SETTINGS_TEMPLATE = """\
# The settings of triaged, and the values of its Helm chart. docs/settings.md lists every key.

# Starts every card. If your alerts have a `cluster` label, this must be its value.
cluster: {cluster}

{prometheus}

# For the Silence button.
{alertmanager}

slack:
  # Its id, such as C0123456789, is at the foot of the channel's details. Invite the bot to it.
  channel: {channel}

# Slack ids of those who may approve a fix. With none, cards have no action buttons.
approvers: []
"""


async def run_init(path: Path, namespace: str | None, channel: str) -> int:
    """Write the settings file `path`. Return 0 if Prometheus was found, otherwise 1."""
    if path.exists():
        hint = "`triaged init --config OTHER.yaml` writes another."
        raise UsageError(f"{path} already exists and was not changed. {hint}")
    settings = build_settings({})
    try:
        api = KubernetesApi(settings.kubernetes.context, settings.kubernetes.timeout)
        async with aclosing(api):
            services = await discover_monitoring_services(ApiReader(api), namespace)
    except BackendError as error:
        hint = "`kubectl get services --all-namespaces` must work here, or name the namespace of Prometheus with -n."
        raise UsageError(f"{error}\nNothing was written. {hint}") from None
    by_section = {name: [service for service in services if service.product.section == name] for name in EXAMPLE_URLS}
    text = SETTINGS_TEMPLATE.format(
        cluster=json.dumps(settings.cluster or _extract_cluster_name(api.context)),
        channel=json.dumps(channel.strip()),
        **{section: _format_section(section, discovered) for section, discovered in by_section.items()},
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}") from None

    print(f"Looked at the Services of {api.context}{f' in {namespace}' if namespace else ''}.")
    for section, discovered in by_section.items():
        print(f"  {section}.url: {_describe_discovery(discovered)}")
    print(f"Wrote {path}. Next:")
    for number, step in enumerate(_list_next_steps(path, bool(by_section["prometheus"]), bool(channel.strip())), 1):
        print(f"  {number}. {step}")
    return 0 if by_section["prometheus"] else 1


def _extract_cluster_name(kube_context: str) -> str:
    """Return `kube_context` without the account, project or user prefix that EKS, GKE and kubeadm add."""
    return re.sub(r"^arn:.*:cluster/|^gke_[^_]+_[^_]+_|^.*@", "", kube_context) or kube_context


def _format_section(name: str, services: Sequence[MonitoringService]) -> str:
    if not services:  # comment out the whole section, because an empty section makes Helm drop its defaults
        return f"# None was found among the cluster's Services.\n# {name}:\n#   url: {EXAMPLE_URLS[name]}"
    preferred, *alternatives = services
    lines = [f"{name}:", f"  # {preferred.product.hint}" if preferred.product.hint else "", f"  url: {preferred.url}"]
    for service in alternatives[:MAX_ALTERNATIVE_URLS]:
        lines.append(f"  # url: {service.url}  # {service.product.title}, also found")
    return "\n".join(filter(None, lines))


def _describe_discovery(services: Sequence[MonitoringService]) -> str:
    if not services:
        return "none found"
    suffix = f"; {len(services) - 1} more found, see the file" if services[1:] else ""
    return f"{services[0].url} ({services[0].product.title}{suffix})"


def _list_next_steps(path: Path, has_prometheus: bool, has_channel: bool) -> list[str]:
    config_option = "" if path == DEFAULT_SETTINGS_FILE else f" --config {shlex.quote(str(path))}"
    steps = [
        "" if has_prometheus else f"Set prometheus.url in {path}: nothing works without it.",
        f"See what it can read: triaged doctor{config_option}",
        f"Try it on a service: triaged check SERVICE{config_option}",
        "Create the Slack app from the output of: triaged init --slack-manifest",
        "" if has_channel else f"Set slack.channel in {path}.",
        f"Install the Helm chart with -f {shlex.quote(str(path))}, as docs/setup.md shows.",
    ]
    return list(filter(None, steps))
