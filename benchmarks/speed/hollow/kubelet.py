"""A fake kubelet for all hollow nodes, which sends heartbeats, starts pods, and serves their metrics and logs.

It is a separate process, so that scrapes do not delay the benchmark's timers. It exits when stdin closes.

Usage: python -m benchmarks.speed.hollow.kubelet NAMESPACE NODE...
"""

import asyncio
import itertools
import ssl
import sys

import aiohttp
from aiohttp import web

from benchmarks.speed.api import Json, call_api, create_api_client, watch_pods
from benchmarks.speed.hollow import objects
from benchmarks.speed.hollow.pod import HollowPod
from lab.cluster import get_state_directory

METRICS_PORT = 9400
HEARTBEAT_SECONDS = 25  # a node becomes NotReady after 50 s without a heartbeat
START_CONCURRENCY = 8
LOG_LINES = 200


class Kubelet:
    def __init__(self, api: aiohttp.ClientSession, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._pods: dict[str, HollowPod] = {}
        self._start_queue: asyncio.Queue[Json] = asyncio.Queue()
        self._pod_indexes = itertools.count()

    async def send_heartbeats(self, node: str, delay: float) -> None:
        await asyncio.sleep(delay)
        while True:
            await call_api(self._api, "PATCH", f"/api/v1/nodes/{node}/status", objects.build_heartbeat())
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def sync_pods(self) -> None:
        async for change, pod in watch_pods(self._api, self._namespace):
            name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
            if change == "DELETED":
                self._pods.pop(name, None)
            elif node and name not in self._pods:
                self._pods[name] = HollowPod(self._namespace, pod["metadata"]["labels"]["app"], name, node)
                self._start_queue.put_nowait(pod)

    async def start_pods(self) -> None:
        while True:
            pod = await self._start_queue.get()
            path = f"/api/v1/namespaces/{self._namespace}/pods/{pod['metadata']['name']}/status"
            await call_api(self._api, "PATCH", path, objects.build_running_status(pod, next(self._pod_indexes)))

    async def handle_metrics(self, _: web.Request) -> web.Response:
        return web.Response(text="".join(pod.render_metrics() for pod in self._pods.values()))

    async def handle_fault(self, request: web.Request) -> web.Response:
        self._get_pod(request).start_failing()
        return web.Response()

    async def handle_logs(self, request: web.Request) -> web.Response:
        pod = self._get_pod(request)
        if request.query.get("previous") == "true":
            raise web.HTTPBadRequest(text="previous terminated container not found")
        count = min(LOG_LINES, int(request.query.get("tailLines", LOG_LINES)))
        prefix = f"{objects.format_current_time()} " if request.query.get("timestamps") == "true" else ""
        return web.Response(text="".join(prefix + pod.render_log_line() for _ in range(count)))

    def _get_pod(self, request: web.Request) -> HollowPod:
        if pod := self._pods.get(request.match_info["pod"]):
            return pod
        raise web.HTTPNotFound(text="no such pod")


async def run_kubelet(namespace: str, nodes: list[str]) -> None:
    async with create_api_client() as api, asyncio.TaskGroup() as group:
        kubelet, app = Kubelet(api, namespace), web.Application()
        app.router.add_get("/metrics", kubelet.handle_metrics)
        app.router.add_post("/fault/{pod}", kubelet.handle_fault)
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", kubelet.handle_logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(get_state_directory() / "lab.crt", get_state_directory() / "lab.key")
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", METRICS_PORT).start()
        await web.TCPSite(runner, objects.KUBELET_ADDRESS, objects.KUBELET_PORT, ssl_context=tls).start()
        coroutines = [
            kubelet.sync_pods(),
            *(kubelet.start_pods() for _ in range(START_CONCURRENCY)),
            *(
                kubelet.send_heartbeats(node, HEARTBEAT_SECONDS * index / len(nodes))
                for index, node in enumerate(nodes)
            ),
        ]
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        await asyncio.to_thread(sys.stdin.read)
        for task in tasks:
            task.cancel()
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(run_kubelet(sys.argv[1], sys.argv[2:]))
