"""Tests of the concurrency limits, timeouts and retries of the Prometheus and Kubernetes clients."""

import asyncio
import time
from datetime import timedelta

import pytest
from aiohttp import web

from graphs.errors import BackendError
from integrations.kubernetes import connection
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

EMPTY_RESPONSE = EMPTY_LIST | {"data": {"result": []}}  # valid for both backends
SHORT_TIMEOUT_SECONDS = 0.25


@pytest.fixture
async def server(monkeypatch):
    async with start_stub_server() as server:
        use_kubeconfig(monkeypatch, server.address)
        server.release = asyncio.Event()
        yield server
        server.release.set()


def create_cluster(concurrency=2, timeout=5):
    return KubernetesPlatform(KubernetesApi(None, timedelta(seconds=timeout), concurrency))


@pytest.fixture(params=["Prometheus", "Kubernetes"])
def client_factory(request, server):
    """Return a function that creates a Kubernetes or Prometheus client and returns a callable for one request."""

    def create_client(concurrency, timeout=5):
        if request.param == "Kubernetes":
            return create_cluster(concurrency, timeout).list_nodes
        client = PrometheusClient(PrometheusSettings(url=server.address, timeout=timeout, concurrency=concurrency))
        return lambda: client.query_instant("up")

    return create_client


async def wait_for_release(server):
    await server.release.wait()
    return EMPTY_RESPONSE


async def test_requests_queued_longer_than_timeout_succeed_within_concurrency_limit(server, client_factory):
    in_flight, concurrency_samples, sockets = [], [], set()

    async def handle_request(request):
        in_flight.append(request)
        concurrency_samples.append(len(in_flight))
        sockets.add(request.transport.get_extra_info("peername"))
        await asyncio.sleep(SHORT_TIMEOUT_SECONDS / 10)
        in_flight.pop()
        return EMPTY_RESPONSE

    server.respond, send_request = handle_request, client_factory(3, SHORT_TIMEOUT_SECONDS)
    assert await asyncio.gather(*(send_request() for _ in range(45))) == [[]] * 45
    assert max(concurrency_samples) == len(sockets) == 3


async def test_hung_backend_fails_all_callers_within_one_timeout(server, client_factory):
    async def wait_for_error(delay):
        await asyncio.sleep(delay)
        started_at = time.monotonic()
        with pytest.raises(BackendError, match="did not answer"):
            await send_request()
        return time.monotonic() - started_at

    server.respond, send_request = lambda _: wait_for_release(server), client_factory(2, SHORT_TIMEOUT_SECONDS)
    durations = await asyncio.gather(*(wait_for_error(number / 1000) for number in range(40)))
    assert SHORT_TIMEOUT_SECONDS * 0.9 < min(durations) <= max(durations) < SHORT_TIMEOUT_SECONDS * 1.7
    assert len(server.requests) <= 4
    server.respond = lambda _: EMPTY_RESPONSE
    server.release.set()
    assert await send_request() == []


async def test_hung_request_times_out_without_blocking_others(server, client_factory):
    server.respond, send_request = (
        lambda request: wait_for_release(server) if request is server.requests[0] else EMPTY_RESPONSE,
        client_factory(2, SHORT_TIMEOUT_SECONDS),
    )
    hung_task, success_count = asyncio.ensure_future(send_request()), 0
    while not server.requests:
        await asyncio.sleep(0)
    async with asyncio.timeout(5):
        while not hung_task.done():
            success_count += await send_request() == []
    assert success_count > 1
    assert "did not answer" in str(hung_task.exception())
    assert len(server.requests) == success_count + 1  # the hung request was not retried


async def test_slowly_streamed_response_times_out_and_releases_slot(server, client_factory):
    async def stream_slowly(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while request.transport and not request.transport.is_closing():
            await response.write(b" ")
            await asyncio.sleep(SHORT_TIMEOUT_SECONDS / 10)
        return response

    server.respond, send_request = stream_slowly, client_factory(1, SHORT_TIMEOUT_SECONDS)
    with pytest.raises(BackendError, match="did not answer"):
        await send_request()
    server.respond = lambda _: EMPTY_RESPONSE
    assert await send_request() == []


async def test_write_bypasses_read_concurrency_limit(server):
    server.respond, cluster = (
        lambda request: wait_for_release(server) if request.method == "GET" else EMPTY_RESPONSE,
        create_cluster(1),
    )
    reads = asyncio.gather(cluster.list_nodes(), cluster.list_nodes())
    await asyncio.sleep(0)
    assert (await cluster.evict_pod("shop", "web-0", "uid")).result == "done"
    server.release.set()
    assert await reads == [[], []]


def build_429_response(retry_after, message="Too many requests"):
    return web.json_response({"message": message}, status=429, headers={"Retry-After": retry_after})


async def test_throttled_request_is_retried_after_retry_after_delay(server, monkeypatch):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(connection, "sleep", record_delay)
    server.respond = lambda _: EMPTY_RESPONSE if delays else build_429_response("2")
    assert await create_cluster().list_nodes() == []
    assert delays == [2]


@pytest.mark.parametrize(("retry_after", "expected_count"), [("0", 4), ("60", 1), ("soon", 1)])
async def test_persistent_429_raises_backend_error(server, retry_after, expected_count):
    server.respond = lambda _: build_429_response(retry_after)
    with pytest.raises(BackendError, match="429: Too many requests"):
        await create_cluster().list_nodes()
    assert len(server.requests) == expected_count


async def test_eviction_refused_by_budget_is_not_retried(server):
    server.respond = lambda _: build_429_response("0", "DisruptionBudget web is still being processed")
    assert (await create_cluster().evict_pod("shop", "web-0", "uid")).result == "refused"
    assert len(server.requests) == 1
