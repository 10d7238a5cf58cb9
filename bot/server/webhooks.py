"""`POST /webhooks/{source}`: authenticates, reads and stores a delivery before it responds."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import stamina
from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import SecretStr

from bot.errors import StoreError
from bot.incidents.group_commit import GroupCommitWriter
from bot.settings import InboundWebhookSettings
from bot.telemetry.metrics import Telemetry
from graphs.models.run import Notification
from graphs.ports import Clock
from integrations.http.body_reader import BodyReader
from integrations.sources import BadPayloadError, Source, SourceSettings, load_sources, parser

STORE_TIMEOUT_SECONDS = 25  # for a sender that does not retry at once; Grafana waits 30
DEFAULT_SOURCE_SETTINGS = SourceSettings()
MAX_AUTHENTICATED_QUEUED_BYTES = 16 * 2**20
ALERT_WEIGHT = 10  # a parsed alert takes about as much memory as this many labels
MAX_PENDING_WEIGHT = 100_000  # about 10 MiB


class WebhookReceiver:
    def __init__(
        self, writer: GroupCommitWriter, settings: InboundWebhookSettings, telemetry: Telemetry, clock: Clock
    ) -> None:
        self._writer, self._settings, self._telemetry, self._clock = writer, settings, telemetry, clock
        self._sources = load_sources()
        # A signed body is read before it is authenticated, so it must not use the capacity of authenticated ones.
        self._authenticated_bodies = BodyReader(settings.max_bytes, MAX_AUTHENTICATED_QUEUED_BYTES)
        self._signed_bodies = BodyReader(settings.max_bytes)
        self._pending_weight = 0  # of the notifications that are parsed and not yet stored
        self._parse_lock, self._weight_released = asyncio.Lock(), asyncio.Event()

    async def handle_webhook(self, request: Request) -> Response:
        name = request.path_params["source"].lower()
        source_settings = self._settings.sources.get(name, DEFAULT_SOURCE_SETTINGS)
        if not source_settings.secret:
            tokens = self._list_valid_secrets(source_settings.token or self._settings.token)
            _require_token(request, tokens, f"sources.{name}." if source_settings.token else "")
        if not (source := self._sources.get(name)):
            raise HTTPException(404, f"Unknown alert source. Known: {', '.join(self._sources)}.")
        reader = self._signed_bodies if source_settings.secret else self._authenticated_bodies
        save = self._writer.save_notification if source.retries else self._store_with_retries
        async with reader.read_body(request) as body:
            if source_settings.secret and not self._has_valid_signature(source, request, body, source_settings.secret):
                raise HTTPException(401, f"The signature is missing, old or wrong. See webhooks.sources.{name}.secret.")
            async with self._parse_within_budget(lambda: _parse_body(body, name, source, source_settings)) as parsed:
                await save(parsed)
        self._telemetry.alerts_received.labels(name).inc(len(parsed.alerts))
        return JSONResponse({"stored": len(parsed.alerts)})

    @asynccontextmanager
    async def _parse_within_budget(self, parse: Callable[[], Notification]) -> AsyncIterator[Notification]:
        """Yield the result of `parse`, waiting in arrival order while the pending weight is at `MAX_PENDING_WEIGHT`."""
        async with self._parse_lock:
            while self._pending_weight >= MAX_PENDING_WEIGHT:
                self._weight_released.clear()
                await self._weight_released.wait()
            notification = parse()
        weight = sum(ALERT_WEIGHT + len(alert.labels) for alert in notification.alerts)
        self._pending_weight += weight
        try:
            yield notification
        finally:
            self._pending_weight -= weight
            self._weight_released.set()

    async def _store_with_retries(self, notification: Notification) -> None:
        attempts = stamina.retry_context(on=StoreError, attempts=None, timeout=STORE_TIMEOUT_SECONDS, wait_max=1)
        async for attempt in attempts:
            with attempt:
                await self._writer.save_notification(notification)

    def _has_valid_signature(self, source: Source, request: Request, body: bytes, secret: SecretStr) -> bool:
        verify, now = source.verify, self._clock()
        return any(verify and verify(body, request.headers, key, now) for key in self._list_valid_secrets(secret))

    def _list_valid_secrets(self, current: SecretStr | None) -> list[bytes]:
        """Return `current` and the previous secret, which stays valid because senders do not retry after a 401."""
        return [secret.get_secret_value().encode() for secret in (current, self._settings.previous) if secret]


def _parse_body(body: bytes, name: str, source: Source, settings: SourceSettings) -> Notification:
    try:
        return parser.parse_notification(body, lambda payload: source.translate(payload, settings), name)
    except BadPayloadError as error:
        reason = str(error)
    # Raised outside the handler, because the first exception's traceback references the whole parsed body.
    raise HTTPException(400, f"Not a notification from {name}: {reason}")


def _require_token(request: Request, tokens: Sequence[bytes], section: str) -> None:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    is_bearer = scheme.lower() == "bearer"
    if not is_bearer or not any(hmac.compare_digest(credentials.strip().encode("latin-1"), token) for token in tokens):
        problem = "The bearer token is wrong" if is_bearer else "There is no bearer token"
        raise HTTPException(401, f"{problem}. Send webhooks.{section}token as one.", {"WWW-Authenticate": "Bearer"})
