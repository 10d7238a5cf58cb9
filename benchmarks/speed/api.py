"""A direct client for the lab's API server, for calls where kubectl is too slow or imprecise."""

import json
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from lab import cluster

Json = dict[str, Any]


def create_api_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        cluster.API_SERVER_URL,
        connector=aiohttp.TCPConnector(ssl=cluster.build_admin_tls_context(), limit=16),
        timeout=aiohttp.ClientTimeout(total=120),
        raise_for_status=True,
    )


async def call_api(api: aiohttp.ClientSession, method: str, path: str, body: Json | None = None) -> Json:
    headers = {"Content-Type": "application/strategic-merge-patch+json"} if method == "PATCH" else {}
    async with api.request(method, path, json=body, headers=headers) as response:
        return await response.json()


async def watch_pods(api: aiohttp.ClientSession, namespace: str, version: str = "") -> AsyncIterator[tuple[str, Json]]:
    """Yield (event type, pod) for each pod in `namespace` that is ADDED, MODIFIED or DELETED.

    If `version` is empty, first yield ADDED for each existing pod.
    """
    while True:
        query = {"watch": "1", "resourceVersion": version, "timeoutSeconds": "300"}
        timeout = aiohttp.ClientTimeout(total=360)
        async with api.get(f"/api/v1/namespaces/{namespace}/pods", params=query, timeout=timeout) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":  # the version is too old
                    version = ""
                    break
                version = event["object"]["metadata"]["resourceVersion"]
                yield event["type"], event["object"]
