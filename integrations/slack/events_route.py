"""`POST /slack/events`: verifies the signature and the size of a request before Bolt parses it."""

from urllib.parse import unquote

from fastapi import APIRouter, HTTPException, Request, Response
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
from slack_sdk.signature import SignatureVerifier

from integrations.http.body_reader import BodyReader
from integrations.http.json_limits import exceeds_value_count

MAX_BODY_BYTES = 2**20
MAX_BODY_VALUES = 50_000


def build_events_router(app: AsyncApp, signing_secret: str) -> APIRouter:
    router, body_reader = APIRouter(), BodyReader(MAX_BODY_BYTES)

    @router.post("/slack/events")
    async def handle_event(request: Request) -> Response:
        if not signing_secret:
            raise HTTPException(401, "SLACK_SIGNING_SECRET is not set, so only Socket Mode requests are accepted.")
        async with body_reader.read_body(request) as body:
            response = await app.async_dispatch(_parse_request(body, dict(request.headers), signing_secret))
        return Response(response.body, response.status, response.first_headers_without_set_cookie())

    return router


def _parse_request(body: bytes, headers: dict[str, str], signing_secret: str) -> AsyncBoltRequest:
    try:  # Bolt checks the signature too, but only after it has parsed the body
        is_signed = SignatureVerifier(signing_secret).is_valid_request(body, headers)
    except ValueError, TypeError, OverflowError:
        is_signed = False
    if not is_signed:
        raise HTTPException(401, "The Slack signature is missing, wrong or more than five minutes old.")
    text = body.decode()
    # An event is JSON. A command is a form, and a click is a form with JSON in one field.
    if text.count("&") > MAX_BODY_VALUES or any(
        exceeds_value_count(part, MAX_BODY_VALUES) for part in (text, *map(unquote, text.split("&")))
    ):
        raise HTTPException(400, f"The body has more than the limit of {MAX_BODY_VALUES:,} values.")
    try:
        return AsyncBoltRequest(body=text, headers={**headers})
    except ValueError, TypeError, AttributeError, LookupError, RecursionError:
        raise HTTPException(400, "The body is not a Slack event, command or interaction.") from None
