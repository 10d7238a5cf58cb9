"""Sends JSON notifications signed according to the Standard Webhooks specification."""

import base64
import hmac
import json
from datetime import datetime, timedelta
from typing import Any

import aiohttp
from pydantic import SecretStr

from graphs.errors import BackendError, ErrorReason
from integrations.http.client import create_session
from integrations.http.errors import build_timeout_error
from integrations.notifications.errors import NotificationRejectedError
from integrations.notifications.settings import decode_signing_key

DESTINATION_NAME = "reports.webhook"
PAYLOAD_REJECTION_STATUSES = (400, 413, 422)


class WebhookDestination:
    def __init__(self, url: SecretStr, secret: SecretStr, timeout: timedelta) -> None:
        self._url, self._signing_key, self._timeout = url, decode_signing_key(secret), timeout.total_seconds()

    async def send_payload(self, delivery_id: str, payload: dict[str, Any], now: datetime) -> None:
        body, timestamp = json.dumps(payload).encode(), str(int(now.timestamp()))
        signature = hmac.digest(self._signing_key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        url = self._url.get_secret_value()
        try:
            async with (
                create_session(self._timeout) as session,
                session.post(url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                status = response.status
        except TimeoutError:
            raise build_timeout_error(DESTINATION_NAME, self._timeout) from None
        except (aiohttp.ClientError, ValueError) as error:  # the error message may include the secret URL
            message = f"{DESTINATION_NAME} could not be reached: {type(error).__name__}."
            raise BackendError(message, reason=ErrorReason.UNREACHABLE) from None
        if not 200 <= status < 300:
            error_class = NotificationRejectedError if status in PAYLOAD_REJECTION_STATUSES else BackendError
            raise error_class(f"{DESTINATION_NAME} answered {status}.", status=status)
