"""Records the bot's backend requests for one card through proxies, and replays them to get a latency lower bound."""

import asyncio
import json
import math
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from benchmarks.speed.results import check_result
from benchmarks.speed.server import create_bot_process, get_restart_value, run_process
from benchmarks.speed.service import BenchmarkService
from lab import cluster
from lab.slack import SlackStandIn

REQUEST_HEADERS = ("Accept", "Accept-Encoding", "Authorization", "Content-Type")
RESPONSE_HEADERS = ("Content-Encoding", "Content-Type")
# Without this delay, a fast response arrives before the other requests of its round, and counts as an extra round.
RESPONSE_DELAY_SECONDS = 0.1


@dataclass
class RecordedRequest:
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes
    started: float
    ended: float = math.inf
    status: int | None = None

    def starts_after(self, other: RecordedRequest) -> bool:
        return other.ended <= self.started

    async def send(self, client: aiohttp.ClientSession) -> web.Response:
        async with client.request(self.method, self.url, headers=self.headers, data=self.body or None) as response:
            headers = {name: response.headers[name] for name in RESPONSE_HEADERS if name in response.headers}
            return web.Response(status=response.status, headers=headers, body=await response.read())


@dataclass(frozen=True)
class RequestReplay:
    requests: Sequence[RecordedRequest]  # sorted by start time
    client: aiohttp.ClientSession

    @property
    def round_count(self) -> int:
        depths: list[int] = []
        for request in self.requests:
            earlier = (
                depth for depth, other in zip(depths, self.requests, strict=False) if request.starts_after(other)
            )
            depths.append(1 + max(earlier, default=0))
        return max(depths)

    async def time_replay(self, in_rounds: bool) -> float:
        """Replay all requests and return the elapsed seconds.

        If `in_rounds` is true, each request waits for the responses that preceded it in the recording.
        """

        async def send_request(request: RecordedRequest, dependencies: list[asyncio.Task[None]]) -> None:
            await asyncio.gather(*dependencies)
            status = (await request.send(self.client)).status
            check_result(status == request.status, f"replayed, {request.url} gave {status} and not {request.status}")

        tasks: list[asyncio.Task[None]] = []
        started = time.perf_counter()
        for request in self.requests:
            dependencies = [
                task for task, other in zip(tasks, self.requests, strict=False) if request.starts_after(other)
            ]
            tasks.append(asyncio.create_task(send_request(request, dependencies if in_rounds else [])))
        await asyncio.gather(*tasks)
        return time.perf_counter() - started


@asynccontextmanager
async def record_requests(service: BenchmarkService, directory: Path) -> AsyncIterator[RequestReplay]:
    """Yield a replay of the backend requests of one warm run on `service`.

    The requests are recorded on a separate server, because the proxies would slow down the timed server.
    """
    reads: list[RecordedRequest] = []
    posts: list[RecordedRequest] = []
    async with SlackStandIn(rate_limits=False) as slack, _create_raw_client() as client:
        async with (
            _run_recording_proxy(cluster.PROMETHEUS_URL, reads, client) as prometheus,
            _run_recording_proxy(cluster.API_SERVER_URL, reads, client) as api_server,
            _run_recording_proxy(slack.api_url.removesuffix("/api/"), posts, client) as slack_url,
        ):
            (kubeconfig := directory / "kubeconfig").write_text(_render_kubeconfig(api_server))
            settings = {
                "TRIAGED_PROMETHEUS__URL": prometheus,
                "KUBECONFIG": str(kubeconfig),
                "TRIAGED_SLACK__API_URL": f"{slack_url}/api/",
            }
            async with run_process(create_bot_process(directory, slack, settings), slack) as server:
                await server.time_webhook(service)
                await asyncio.sleep(3)  # the response delay prolongs the requests that follow a card
                started = time.perf_counter()
                await server.time_webhook(service)
                button_value = get_restart_value(slack.cards[-1]) or ""
                await server.wait_until_idle()
        card = next(post for post in posts if post.started > started and button_value.encode() in post.body)
        replay = RequestReplay(
            [*(read for read in reads if read.started > started and card.starts_after(read)), card], client
        )
        await replay.time_replay(in_rounds=False)  # opens the connections, as the cold run does for the bot
        yield replay
        check_result(not slack.rejections, f"Slack refused the replayed card: {slack.rejections}")


def _create_raw_client() -> aiohttp.ClientSession:
    """Return a session that neither decompresses nor parses response bodies."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=cluster.build_admin_tls_context(), keepalive_timeout=120),
        timeout=aiohttp.ClientTimeout(total=30),
        auto_decompress=False,
        skip_auto_headers=REQUEST_HEADERS,
    )


@asynccontextmanager
async def _run_recording_proxy(
    backend: str, requests: list[RecordedRequest], client: aiohttp.ClientSession
) -> AsyncIterator[str]:
    async def forward_request(incoming: web.BaseRequest) -> web.Response:
        request = RecordedRequest(
            incoming.method,
            URL(backend + incoming.rel_url.raw_path_qs, encoded=True),
            {name: incoming.headers[name] for name in REQUEST_HEADERS if name in incoming.headers},
            await incoming.read(),
            time.perf_counter(),
        )
        requests.append(request)
        response = await request.send(client)
        await asyncio.sleep(RESPONSE_DELAY_SECONDS)
        request.status, request.ended = response.status, time.perf_counter()
        return response

    runner = web.ServerRunner(web.Server(forward_request, access_log=None), shutdown_timeout=5)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


def _render_kubeconfig(server: str) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": server}}],
            "users": [{"name": "lab", "user": {}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
    )
