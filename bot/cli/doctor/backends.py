"""Connectivity checks for Prometheus, Alertmanager, Loki and the tracing backend."""

import json
from collections.abc import Awaitable, Callable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from aiohttp import ClientSession
from pydantic import HttpUrl

from bot.bootstrap.port_forwarding import PortForwarding
from bot.cli.doctor.result import DoctorResult
from bot.settings import Settings
from graphs.errors import BackendError, ErrorReason
from graphs.formatting import format_list
from integrations.http.client import JsonClient, create_session
from integrations.prometheus.client import PrometheusClient
from integrations.traces import connect_tracing

type BackendProbe = Callable[[Settings, ClientSession], Awaitable[list[DoctorResult]]]


async def check_prometheus(settings: Settings, forwarding: PortForwarding) -> list[DoctorResult]:
    if not settings.prometheus.url:
        return [DoctorResult("fail", "Prometheus", "prometheus.url is not set", "Set it. `triaged init` looks for it.")]
    return await _run_probe("Prometheus", "prometheus.url", settings.prometheus.url, forwarding, _probe_prometheus)


async def check_alertmanager(settings: Settings, forwarding: PortForwarding) -> list[DoctorResult]:
    if not (url := settings.alertmanager.url):
        return [DoctorResult("off", "Alertmanager", "alertmanager.url is not set, so cards have no Silence button")]
    return await _run_probe("Alertmanager", "alertmanager.url", url, forwarding, _probe_alertmanager)


async def check_loki(settings: Settings, forwarding: PortForwarding) -> list[DoctorResult]:
    if not settings.loki.url:
        return [DoctorResult("off", "Loki", "loki.url is not set, so logs come from Kubernetes alone")]
    return await _run_probe("Loki", "loki.url", settings.loki.url, forwarding, _probe_loki)


async def check_traces(settings: Settings, forwarding: PortForwarding) -> list[DoctorResult]:
    if not (url := settings.traces.jaeger_url or settings.traces.tempo_url):
        return [DoctorResult("off", "Traces", "neither traces.jaeger_url nor traces.tempo_url is set")]
    key = "traces.jaeger_url" if settings.traces.jaeger_url else "traces.tempo_url"
    return await _run_probe("Traces", key, url, forwarding, _probe_tracing)


async def _run_probe(
    subject: str, key: str, url: HttpUrl, forwarding: PortForwarding, probe: BackendProbe
) -> list[DoctorResult]:
    address = f"{url.scheme}://{url.host}:{url.port}{(url.path or '').rstrip('/')}"  # omits the credentials
    try:
        async with create_session() as session:
            warnings = await probe(forwarding.settings, session)
    except BackendError as error:
        remedy = forwarding.errors.get(key) or _suggest_remedy(key, error)
        return [DoctorResult("fail", subject, f"{address}: {error}", remedy)]
    if key in forwarding.forwarded_keys:
        address += ", through kubectl port-forward; a server can use this address only inside the cluster"
    return [DoctorResult("ok", subject, address), *warnings]


def _suggest_remedy(key: str, error: BackendError) -> str:
    section = key.partition(".")[0]
    if error.status in (401, 403):
        return f"Set {section}.token, or {section}.tenant if it has tenants."
    if error.reason is ErrorReason.CERTIFICATE:
        ca_setting = "prometheus.ca_file" if section == "prometheus" else "SSL_CERT_FILE"
        return f"Name its CA's file in {ca_setting}."
    if error.reason is ErrorReason.TIMEOUT:
        return f"See that no firewall or NetworkPolicy is in the way, or raise {section}.timeout."
    return f"Check the host, port and path prefix in {key}. Write a Service as http://NAME.NAMESPACE.svc:PORT."


async def _probe_prometheus(settings: Settings, session: ClientSession) -> list[DoctorResult]:
    with closing(PrometheusClient(settings.prometheus)) as client:
        await client.query_instant("vector(1)")
    return []


async def _probe_alertmanager(settings: Settings, session: ClientSession) -> list[DoctorResult]:
    api = JsonClient(session, "Alertmanager", settings.alertmanager, "alertmanager.url")
    warnings = []
    receivers = await api.get("/api/v2/receivers", {}, _build_set_parser(lambda receiver: receiver["name"]))
    if not any("triaged" in name for name in receivers):
        remedy = "Unless yours has another name, add the receiver that docs/sources.md shows."
        warnings.append(DoctorResult("warn", "Alertmanager", "no receiver has triaged in its name", remedy))
    if settings.cluster:
        parse_cluster_names = _build_set_parser(lambda alert: alert["labels"]["cluster"])
        cluster_names = await api.get("/api/v2/alerts", {"filter": 'cluster=~".+"'}, parse_cluster_names)
        if cluster_names and settings.cluster.lower() not in map(str.lower, cluster_names):
            text = f"its alerts have the cluster label {format_list(sorted(cluster_names))}, and would not be checked"
            remedy = f"If one of these is this cluster, set cluster to it in place of {settings.cluster}."
            warnings.append(DoctorResult("warn", "Alertmanager", text, remedy))
    return warnings


def _build_set_parser(get_value: Callable[[Any], str]) -> Callable[[bytes], set[str]]:
    """Return a parser that applies `get_value` to each item of a JSON array."""
    return lambda body: {str(get_value(item)) for item in json.loads(body)}


async def _probe_loki(settings: Settings, session: ClientSession) -> list[DoctorResult]:
    def parse_label_names(body: bytes) -> set[str]:
        return set(map(str, json.loads(body).get("data") or ()))

    api = JsonClient(session, "Loki", settings.loki, "loki.url")
    label_names = await api.get("/loki/api/v1/labels", {}, parse_label_names)
    if not label_names:
        remedy = "Check loki.tenant, and what sends logs to it."
        return [DoctorResult("warn", "Loki", "it holds no recent logs", remedy)]
    label_list = format_list(sorted(label_names), 20)
    return [
        DoctorResult("warn", "Loki", f"no stream has the label {label}", f"Set loki.{key} to one of: {label_list}.")
        for key in ("namespace_label", "pod_label", "container_label")
        if (label := getattr(settings.loki, key)) not in label_names
    ]


async def _probe_tracing(settings: Settings, session: ClientSession) -> list[DoctorResult]:
    tracing = connect_tracing(settings.traces, session)
    assert tracing
    await tracing.fetch_failing_traces("triaged", datetime.now(UTC))
    return []
