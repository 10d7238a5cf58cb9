"""Measure the server's peak memory for worst-case request bodies: python -m benchmarks.intake_memory [CASE...]

Each case gets a new `triaged serve` on SQLite, with a fake Slack server and an empty mock cluster. Requires Linux.
Exits with status 1 if a peak exceeds the limit, or if the server accepts no ordinary alert afterwards.
"""

import asyncio
import json
import re
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from slack_sdk.signature import SignatureVerifier

from lab.bot import WEBHOOK_TOKEN, BotProcess
from lab.slack import SlackStandIn

LIMIT_MIB = 400
MAX_BYTES = 4 * 2**20
SIGNING_SECRET = "benchmark-signing-secret"
PROCESSING_SECONDS = 15  # for the jobs that load the stored alerts
SLACK_PATH = "/slack/events"


class MemoryCase(NamedTuple):
    path: str
    create_body: Callable[[int], str]  # from the request's index
    request_count: int = 1


def repeat_items(item: str, item_count: int) -> str:
    return f"[{','.join([item] * item_count)}]"


def create_alerts(index: int, alert_count: int, label_count: int = 0, value: str = "v", prefix: str = "l") -> str:
    labels = {f"{prefix}{number:x}": value for number in range(label_count)}
    alerts = [{"labels": labels | {"alertname": f"A{index}-{number}"}} for number in range(alert_count)]
    return json.dumps({"status": "firing", "alerts": alerts}, separators=(",", ":"), ensure_ascii=False)


def create_mixed_body(index: int) -> str:
    """Return the body of request `index`, alternating between the costliest bodies to parse, store and route."""
    if index % 3 == 2:
        return f'{{"alerts":[],"x":{NESTED_OBJECTS}}}'.ljust(MAX_BYTES)
    return create_alerts(index, 1800, 199, "vw") if index % 3 else create_alerts(index, 50_000, 4)


NESTED_OBJECTS = repeat_items('{"":' * 40 + "[" * 59 + "0" + "]" * 59 + "}" * 40, 4990)  # at both limits
PAGERDUTY_EVENT = '{"event":{"event_type":"incident.triggered","data":{"id":"1","title":%s}}}'
CASES = {
    "idle": MemoryCase("/webhooks/generic", lambda _: '{"name":"A"}'),
    "generic-zeros": MemoryCase("/webhooks/generic", lambda _: repeat_items("0", 2_000_000), 20),
    "generic-invalid": MemoryCase("/webhooks/generic", lambda _: repeat_items("{}", 50_000), 20),
    "generic-alerts": MemoryCase(
        "/webhooks/generic", lambda index: json.dumps([{"name": f"A{index}-{n}"} for n in range(50_000)]), 3
    ),
    "alertmanager-alerts": MemoryCase("/webhooks/alertmanager", lambda index: create_alerts(index, 50_000, 4), 3),
    "alertmanager-labels": MemoryCase("/webhooks/alertmanager", lambda index: create_alerts(index, 1800, 199, "vw"), 6),
    "alertmanager-values": MemoryCase(
        "/webhooks/alertmanager", lambda index: create_alerts(index, 20, 199, "\N{FIRE}" + "v" * 999), 40
    ),
    "alertmanager-names": MemoryCase(
        "/webhooks/alertmanager",
        lambda index: create_alerts(index, 70, 199, "\N{FIRE}" + "v" * 79, "\N{FIRE}" + "n" * 195),
        30,
    ),
    "alertmanager-small": MemoryCase("/webhooks/alertmanager", lambda index: create_alerts(index, 1500), 100),
    "grafana-nested": MemoryCase("/webhooks/grafana", lambda _: f'{{"alerts":[],"x":{NESTED_OBJECTS}}}', 20),
    "pagerduty-nested": MemoryCase("/webhooks/pagerduty", lambda _: PAGERDUTY_EVENT % NESTED_OBJECTS, 20),
    "datadog-tags": MemoryCase(
        "/webhooks/datadog",
        lambda _: json.dumps({"cycle": "1", "transition": "warn", "tags": ",".join(map(hex, range(500_000)))}),
        20,
    ),
    "datadog-title": MemoryCase(
        "/webhooks/datadog", lambda _: json.dumps({"cycle": "1", "transition": "warn", "title": "[]" * 2_000_000}), 20
    ),
    "alertmanager-mixed": MemoryCase("/webhooks/alertmanager", create_mixed_body, 200),
    "connections": MemoryCase("/webhooks/alertmanager", lambda _: '{"alerts":[]}'.ljust(MAX_BYTES), 1000),
    "slack-event": MemoryCase(SLACK_PATH, lambda _: f'{{"type":"x","x":{repeat_items("{}", 340_000)}}}', 200),
    "slack-form": MemoryCase(
        SLACK_PATH, lambda _: "payload=" + quote(f'{{"type":"x","x":{repeat_items("[]", 24_000)}}}'), 200
    ),
}


async def respond_as_empty_backend(request: web.Request) -> web.Response:
    return web.json_response({"kind": "List", "metadata": {}, "items": [], "data": {"result": []}})


def write_kubeconfig(path: Path, server_url: str) -> None:
    contexts = [{"name": "mock", "context": {"cluster": "mock"}}]
    clusters = [{"name": "mock", "cluster": {"server": server_url}}]
    path.write_text(json.dumps({"current-context": "mock", "contexts": contexts, "clusters": clusters}))


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def post_body(session: aiohttp.ClientSession, path: str, body: bytes) -> str:
    headers = {"Authorization": f"Bearer {WEBHOOK_TOKEN}"}
    if path == SLACK_PATH:
        timestamp = str(int(time.time()))
        signature = SignatureVerifier(SIGNING_SECRET).generate_signature(timestamp=timestamp, body=body)
        headers = {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": signature}

    async def stream_body():  # the client would otherwise copy the whole body into each connection's buffer
        for start in range(0, len(body), 2**18):
            yield body[start : start + 2**18]

    try:
        async with session.post(path, data=stream_body(), headers=headers) as response:
            return str(response.status)
    except aiohttp.ClientError as error:
        return type(error).__name__


async def measure_case(name: str, case: MemoryCase, directory: Path, backend_url: str) -> bool:
    write_kubeconfig(directory / "kubeconfig", backend_url)
    settings = {
        "KUBECONFIG": str(directory / "kubeconfig"),
        "TRIAGED_PROMETHEUS__URL": backend_url,
        "SLACK_SIGNING_SECRET": SIGNING_SECRET,
    }
    distinct_bodies = [case.create_body(index).encode() for index in range(min(case.request_count, 40))]
    bodies = [distinct_bodies[index % 40] for index in range(case.request_count)]
    async with (
        SlackStandIn() as slack,
        BotProcess(slack, directory, settings, find_free_port()) as bot,
        aiohttp.ClientSession(bot.url, connector=aiohttp.TCPConnector(limit=0)) as session,
    ):
        statuses = Counter(await asyncio.gather(*(post_body(session, case.path, body) for body in bodies)))
        if statuses["200"] and name.startswith(("generic", "alertmanager")):
            await asyncio.sleep(PROCESSING_SECONDS)
        final_status = await post_body(session, "/webhooks/generic", b'{"name":"Ordinary"}')
        peak_mib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{bot.pid}/status").read_text())[1]) // 1024
    size = f"{case.request_count} x {len(bodies[0]):,} bytes"
    print(f"{name:20} {size:>22} {peak_mib:5} MiB  {dict(statuses)}, then {final_status}", flush=True)
    return peak_mib <= LIMIT_MIB and final_status == "200"


async def main(names: list[str]) -> int:
    app, results = web.Application(), []
    app.router.add_route("*", "/{path:.*}", respond_as_empty_backend)
    async with TestServer(app) as backend:
        for name in names or CASES:
            with tempfile.TemporaryDirectory() as directory:
                results.append(await measure_case(name, CASES[name], Path(directory), str(backend.make_url(""))))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
