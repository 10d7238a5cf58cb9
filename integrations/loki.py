"""Loki adapter for pod logs, which remain available after a pod is deleted."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field, HttpUrl
lazy from aiohttp import ClientSession

from graphs.formatting import truncate_text
from graphs.masking import mask_secrets
from graphs.models.cluster import Log
from integrations.http.settings import BackendSettings, LabelName
lazy from integrations.http.client import JsonClient, Query

LOOKBACK = timedelta(hours=1)
MAX_PAGE_SIZE = 5000  # Loki's default limit
MAX_PAGES = 3  # per pod
MAX_LINE_LENGTH = 8000

type ContainerEntries = dict[str, list[tuple[int, str]]]


class LokiSettings(BackendSettings):
    url: HttpUrl | None = Field(None, description="Loki's URL, including any path prefix")
    namespace_label: LabelName = Field("namespace", description="The stream label that names the namespace")
    pod_label: LabelName = Field("pod", description="The stream label that names the pod")
    container_label: LabelName = Field("container", description="The stream label that names the container")


class LokiLogStore:
    def __init__(self, settings: LokiSettings, session: ClientSession) -> None:
        self._settings = settings
        self._api = JsonClient(session, "Loki", settings, "loki.url")

    async def fetch_logs(self, namespace: str, pods: Sequence[str], until: datetime, line_count: int) -> list[Log]:
        if line_count < 1:
            return []
        # Loki's limit applies to the whole query, so the most verbose pod would fill a single query for all pods.
        deadline = self._api.compute_deadline()
        logs_by_pod = await asyncio.gather(
            *(self._fetch_pod_logs(namespace, pod, until, line_count, deadline) for pod in dict.fromkeys(pods))
        )
        return [log for pod_logs in logs_by_pod for log in pod_logs]

    async def _fetch_pod_logs(
        self, namespace: str, pod: str, until: datetime, line_count: int, deadline: float
    ) -> list[Log]:
        settings = self._settings
        labels = ((settings.namespace_label, namespace), (settings.pod_label, pod))
        matchers = [f"{label}={_quote_string(value)}" for label, value in labels]
        limit = min(2 * line_count, MAX_PAGE_SIZE)
        entries_by_container: ContainerEntries = {}
        for _ in range(MAX_PAGES):
            page = await self._fetch_page(matchers, until, limit, deadline)
            entries_by_container |= page
            if sum(map(len, page.values())) < limit:
                break
            # A verbose sidecar may have filled the page, so exclude it from the next one.
            _, most_verbose = max((len(entries), container) for container, entries in page.items())
            matchers.append(f"{settings.container_label}!={_quote_string(most_verbose)}")
        return [
            Log(pod=pod, container=mask_secrets(container), previous=False, text=_format_log_text(entries, line_count))
            for container, entries in sorted(entries_by_container.items())
        ]

    async def _fetch_page(
        self, matchers: Sequence[str], until: datetime, limit: int, deadline: float
    ) -> ContainerEntries:
        query: Query = {
            "query": "{" + ",".join(matchers) + "}",
            "start": _convert_to_nanoseconds(until - LOOKBACK),
            "end": _convert_to_nanoseconds(until),
            "limit": limit,
            "direction": "backward",
        }
        return await self._api.get("/loki/api/v1/query_range", query, self._parse_streams, deadline)

    def _parse_streams(self, body: bytes) -> ContainerEntries:
        """Return the log entries in `body` by container. A container has several streams: stdout, stderr, one per
        restart and one per log level."""
        entries_by_container: ContainerEntries = defaultdict(list)
        for stream in json.loads(body)["data"]["result"]:
            container = str(stream["stream"].get(self._settings.container_label, ""))
            # Reversed, so that lines with equal timestamps keep their order when sorted.
            for timestamp, line, *_ in reversed(stream["values"]):
                entries_by_container[container].append((int(timestamp), line.rstrip("\r\n")))
        return entries_by_container


def _format_log_text(entries: Sequence[tuple[int, str]], line_count: int) -> str:
    oldest_first = [line for _, line in sorted(entries, key=lambda entry: entry[0])]
    # Mask the joined text before truncating it, because a private key spans several lines.
    masked_lines = mask_secrets("\n".join(oldest_first)).split("\n")
    return "\n".join(truncate_text(line, MAX_LINE_LENGTH) for line in masked_lines[-line_count:])


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _convert_to_nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 10**6) * 1000
