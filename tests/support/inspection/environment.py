"""Connects the real adapters to a generated fleet, through a real Prometheus and a stub API server."""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import requests
from aiohttp.test_utils import TestServer

from bot.bootstrap.backends import connect_backends
from bot.settings import Settings
from graphs.ports import Context
from integrations.simulated.fleet import Fleet, VirtualClock
from tests.support.inspection.objects import ListHandler
from tests.support.inspection.series import backfill_series
from tests.support.prometheus.processes import start_prometheus
from tests.support.stub_server import start_stub_server

QUERY_COUNT_PATTERN = re.compile(r'^prometheus_http_requests_total\{.*handler="/api/v1/query(?:_range)?"\} (\d+)', re.M)


@dataclass
class InspectionEnvironment:
    context: Context
    url: str
    api: TestServer
    sample_count: int

    def count_requests(self) -> dict[str, int]:
        """Return the cumulative request counts that the servers have recorded."""
        pages = sum("continue" in request.query for request in self.api.requests)
        queries = sum(map(int, QUERY_COUNT_PATTERN.findall(requests.get(f"{self.url}/metrics", timeout=10).text)))
        return {"prometheus": queries, "kubernetes": len(self.api.requests) - pages, "further pages": pages}


def create_current_clock() -> VirtualClock:
    return VirtualClock(datetime.now(UTC).replace(microsecond=0))


@asynccontextmanager
async def open_environment(fleet: Fleet, directory: Path, interval: int = 300) -> AsyncIterator[InspectionEnvironment]:
    """Yield an environment that serves `fleet`. The samples end at `fleet.clock()` and are stale 5 minutes later."""
    with start_prometheus(directory) as url:
        sample_count = await asyncio.to_thread(backfill_series, url, fleet, interval)
        async with start_stub_server() as api:
            api.respond = ListHandler(fleet)
            kubeconfig = {
                "current-context": "generated",
                "contexts": [{"name": "generated", "context": {"cluster": "stub"}}],
                "clusters": [{"name": "stub", "cluster": {"server": api.address}}],
            }
            (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
            with patch.dict(os.environ, KUBECONFIG=str(directory / "kubeconfig")):
                async with connect_backends(Settings(prometheus={"url": url})) as context:
                    yield InspectionEnvironment(replace(context, clock=fleet.clock), url, api, sample_count)
