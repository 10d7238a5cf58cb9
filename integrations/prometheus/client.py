"""Runs PromQL queries through `PrometheusConnect`, in threads. A partial response is an error."""

import math
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from prometheus_api_client.prometheus_connect import PrometheusConnect

from graphs.errors import BackendError
from graphs.masking import mask_secrets
from integrations.http.blocking import run_in_daemon_thread
from integrations.http.concurrency import ConcurrencyLimiter
from integrations.http.credentials import build_basic_auth, split_url_credentials
from integrations.http.environment import load_ca_certificates
from integrations.http.errors import build_malformed_error
from integrations.http.settings import HEADER_VALUE_PATTERN
from integrations.prometheus.session import BACKEND, PrometheusSession, ResultSeries
from integrations.prometheus.settings import PrometheusSettings

NO_PARTIAL_RESPONSE = {"partial_response": "false"}  # otherwise Thanos omits unavailable stores

_mask_cached = lru_cache(maxsize=2**15)(mask_secrets)  # responses repeat pod names, so the cache must fit a whole fleet


class Sample(NamedTuple):
    labels: dict[str, str]
    timestamp: float
    value: float


def group_by_series(samples: Iterable[Sample]) -> Iterator[tuple[dict[str, str], list[Sample]]]:
    """Group `samples` by labels. A response lists the samples of each series consecutively."""
    return ((labels, list(group)) for labels, group in groupby(samples, key=lambda sample: sample.labels))


class PrometheusClient:
    def __init__(self, settings: PrometheusSettings) -> None:
        if not settings.url:
            raise BackendError("prometheus.url is not set.")
        url, url_headers = split_url_credentials(str(settings.url))
        self._headers, self._token_file = _build_headers(settings, url_headers), settings.token_file
        tls = None
        if settings.ca_file:
            tls = load_ca_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), settings.ca_file, "prometheus.ca_file")
            tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_STRICT  # as in the default context
        self._prometheus = PrometheusConnect(
            str(url.with_query(None)).rstrip("/"),
            self._headers,
            session=PrometheusSession(tls, settings.concurrency),
            timeout=settings.timeout.total_seconds(),  # type: ignore[arg-type]
        )
        self._limiter = ConcurrencyLimiter(BACKEND, settings.timeout, settings.concurrency)

    def close(self) -> None:
        self._prometheus.close()

    async def query_instant(self, query: str) -> list[Sample]:
        """Return the samples of `query` at the server's time. Local clock skew could empty a short window."""
        return await self._run_query(lambda: self._prometheus.custom_query(query, NO_PARTIAL_RESPONSE))

    async def query_at_time(self, query: str, time: datetime) -> list[Sample]:
        params = {"time": round(time.timestamp()), **NO_PARTIAL_RESPONSE}
        return await self._run_query(lambda: self._prometheus.custom_query(query, params))

    async def query_range(self, query: str, start: datetime, end: datetime, step: int) -> list[Sample]:
        query_range = self._prometheus.custom_query_range
        return await self._run_query(lambda: query_range(query, start, end, str(step), NO_PARTIAL_RESPONSE))

    async def _run_query(self, fetch_result: Callable[[], list[ResultSeries]]) -> list[Sample]:
        if self._token_file:
            self._prometheus.headers = self._headers | {"authorization": f"Bearer {_read_token(self._token_file)}"}
        return await self._limiter.run(lambda: run_in_daemon_thread(lambda: _build_samples(fetch_result())))


def _build_samples(result: Iterable[ResultSeries]) -> list[Sample]:
    samples = []
    for series in result:
        if not (points := [point] if (point := series.get("value")) else series.get("values")):
            raise build_malformed_error(BACKEND, "prometheus.url")
        labels = {name: _mask_cached(value) for name, value in series["metric"].items()}
        samples += [Sample(labels, timestamp, value) for timestamp, value in points if math.isfinite(value)]
    return samples


def _build_headers(settings: PrometheusSettings, url_headers: dict[str, str]) -> dict[str, str]:
    """Return the request headers with lowercase names. The settings override `url_headers`."""
    headers = {"user-agent": "triaged", **url_headers}
    headers |= {name.lower(): value.get_secret_value() for name, value in settings.headers.items() if value}
    if settings.tenant:
        headers[settings.tenant_header.lower()] = settings.tenant
    if settings.token:
        headers["authorization"] = f"Bearer {settings.token.get_secret_value()}"
    elif settings.username and settings.password is not None:
        headers["authorization"] = build_basic_auth(settings.username, settings.password.get_secret_value())
    return headers


def _read_token(path: Path) -> str:
    """Return the token in the file `path`. Call this for each request, because Kubernetes rotates mounted tokens."""
    try:
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        raise BackendError(f"prometheus.token_file: cannot read {path}: {error.strerror}.") from None
    if not re.fullmatch(HEADER_VALUE_PATTERN, token):
        raise BackendError(f"prometheus.token_file: {path} must hold one line of ASCII.")
    return token
