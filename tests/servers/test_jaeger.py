"""Tests of the tracing adapter against a real Jaeger, which `lab/recipe.sh install` provides."""

import os
import socket
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import requests

from integrations.http.client import create_session
from integrations.traces import TraceSettings, connect_tracing
from lab.waiting import wait_until

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
BINARY = Path(os.environ.get("LAB_HOME") or CACHE_DIRECTORY / "triaged-lab") / "conda/bin/jaeger-all-in-one"
NOW = datetime.now(UTC)
LISTENERS = ("query.http-server", "query.grpc-server", "collector.zipkin", "collector.grpc-server")
UNUSED_PORT_FLAGS = (
    "admin.http.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    *(f"processor.{name}.server-host-port" for name in ("jaeger-binary", "jaeger-compact", "zipkin-compact")),
)
SPECIAL_CHARACTER_NAME = 'a "b" & c=d'


def build_span(trace, number, service, name, kind="SERVER", error=None, peer=None, age_seconds=60):
    return {
        "traceId": f"{trace:032x}",
        "id": f"{number:016x}",
        "name": name,
        "kind": kind,
        "timestamp": int((NOW.timestamp() - age_seconds) * 10**6) + number,
        "duration": 1000,
        "localEndpoint": {"serviceName": service},
        "tags": {"error": error} if error else {},
        **({"parentId": f"{number - 1:016x}"} if number > 1 else {}),
        **({"remoteEndpoint": {"serviceName": peer}} if peer else {}),
    }


def generate_spans():
    for trace in (1, 2, 3):
        yield build_span(trace, 1, "orders", "checkout", error="true")
        yield build_span(trace, 2, "orders", "charge", "CLIENT", error="true")
        yield build_span(trace, 3, "payments", "charge", error="true")
        yield build_span(trace, 4, "payments", "insert", "CLIENT", error="refused password=hunter2", peer="postgres")
    yield build_span(4, 1, "orders", "checkout", error="no stock")
    yield build_span(5, 1, "orders", "long ago", error="true", age_seconds=3600)
    for trace in range(10, 60):  # newer and healthy: an unfiltered search would return only these
        yield build_span(trace, 1, "orders", "checkout", age_seconds=5)
        yield build_span(trace, 2, "stock", "reserve", age_seconds=5)
    yield build_span(99, 1, SPECIAL_CHARACTER_NAME, "last", error="true")


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    assert BINARY.exists(), f"{BINARY} is missing; run lab/recipe.sh install"
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in LISTENERS}
        listen_addresses = {name: f"127.0.0.1:{listener.getsockname()[1]}" for name, listener in sockets.items()}
    flags = [f"--{name}.host-port={address}" for name, address in listen_addresses.items()]
    flags += [f"--{name}=127.0.0.1:0" for name in UNUSED_PORT_FLAGS]
    flags.append(f"--reporter.grpc.host-port={listen_addresses['collector.grpc-server']}")
    with (
        (tmp_path_factory.mktemp("jaeger") / "log").open("w") as log,
        subprocess.Popen([BINARY, *flags], stdout=log, stderr=log, env={"JAEGER_DISABLED": "true"}) as process,
    ):
        yield listen_addresses
        process.kill()


@pytest.fixture
async def jaeger(addresses):
    url = f"http://{addresses['query.http-server']}"

    async def ensure_spans_ingested():
        try:
            if len(requests.get(f"{url}/api/services", timeout=5).json()["data"] or ()) < 1:
                requests.post(
                    f"http://{addresses['collector.zipkin']}/api/v2/spans", json=list(generate_spans()), timeout=5
                )
            ids = {span["traceId"] for span in generate_spans()}
            traces = requests.get(f"{url}/api/traces", params={"traceID": list(ids)}, timeout=5).json()["data"] or ()
        except requests.ConnectionError:
            return False
        return sum(len(trace["spans"]) for trace in traces) >= len(list(generate_spans()))

    await wait_until(ensure_spans_ingested, 30, "Jaeger to hold the traces")
    async with create_session() as session:
        yield connect_tracing(TraceSettings(jaeger_url=url, timeout="10s"), session)


async def test_fetch_failing_traces_among_healthy_traces_returns_deepest_failures(jaeger):
    sample = await jaeger.fetch_failing_traces("orders", NOW)
    assert sample.trace_count == 4
    assert [
        (span.service, span.operation, span.error, span.peer, span.trace_count) for span in sample.failing_spans
    ] == [
        ("payments", "insert", "refused password=[masked]", "postgres", 3),
        ("orders", "checkout", "no stock", None, 1),
    ]
    assert sample.callees == ("payments",)
    assert requests.get(sample.failing_spans[0].url.replace("/trace/", "/api/traces/"), timeout=5).json()["data"]


async def test_call_graph_includes_caller_and_callee(jaeger):
    assert ("orders", "payments") in await jaeger.fetch_calls(NOW + timedelta(minutes=1))


async def test_search_without_matches_returns_empty_sample(jaeger):
    for service, until in (("stock", NOW), ("nobody", NOW), ("orders", NOW - timedelta(minutes=20))):
        assert (await jaeger.fetch_failing_traces(service, until)).trace_count == 0


async def test_service_name_with_special_characters_is_escaped(jaeger):
    assert (await jaeger.fetch_failing_traces(SPECIAL_CHARACTER_NAME, NOW)).failing_spans[
        0
    ].service == SPECIAL_CHARACTER_NAME
