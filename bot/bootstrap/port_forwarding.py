"""Forwards local ports, so that a command outside the cluster can use the in-cluster URLs in the settings."""

import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from pydantic import HttpUrl

from bot.settings import Settings
from graphs.errors import BackendError
from integrations.kubernetes.port_forward import forward_port, parse_service_url

DIAGNOSIS_URL_KEYS = ("prometheus.url", "loki.url", "traces.jaeger_url", "traces.tempo_url")
FIRST_MANUAL_PORT = 19090  # for the suggested `kubectl port-forward` commands


class PortForwarding(NamedTuple):
    settings: Settings
    forwarded_keys: list[str]  # settings keys whose URL now points to a local port
    errors: dict[str, str]  # by settings key; that URL is unchanged, because it may be reachable through a VPN


@asynccontextmanager
async def forward_service_ports(
    settings: Settings, keys: Sequence[str] = DIAGNOSIS_URL_KEYS
) -> AsyncIterator[PortForwarding]:
    """Forward a local port for each in-cluster URL in `keys`, and yield `settings` with those URLs replaced."""
    kube_context, forwarded_keys, errors = settings.kubernetes.context, [], {}
    async with AsyncExitStack() as stack:
        for manual_port, key in enumerate(() if "KUBERNETES_SERVICE_HOST" in os.environ else keys, FIRST_MANUAL_PORT):
            section_name, field = key.split(".")
            section = getattr(settings, section_name)
            if not (url := getattr(section, field)) or not (service := parse_service_url(url)):
                continue
            try:
                port = await stack.enter_async_context(forward_port(service, kube_context, settings.kubernetes.timeout))
            except BackendError as error:
                variable = f"TRIAGED_{section_name}__{field}".upper()
                command = shlex.join(service.build_command(kube_context, manual_port))
                errors[key] = (
                    f"{key} is an address inside the cluster. {error}\n"
                    f"To reach it by hand, keep this running: {command}\n"
                    f"Then: export {variable}=http://127.0.0.1:{manual_port}{url.path.rstrip('/')}"
                )
                continue
            path = url.path.lstrip("/")
            local_url = HttpUrl.build(
                scheme="http", username=url.username, password=url.password, host="127.0.0.1", port=port, path=path
            )
            settings = settings.model_copy(update={section_name: section.model_copy(update={field: local_url})})
            forwarded_keys.append(key)
        yield PortForwarding(settings, forwarded_keys, errors)
