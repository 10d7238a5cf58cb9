"""Sends each language model a short test prompt, which has no cluster data and counts against no token limit."""

import asyncio
import time
from typing import Literal

from bot.cli.doctor.result import DoctorResult
from graphs.errors import BackendError, ErrorReason
from graphs.explanation.prompts import build_prompt
from graphs.formatting import format_latency
from graphs.models.base import Model
from graphs.models.explanation import Tier
from integrations.llm.client import ChatRequest, LlmClient, build_messages
from integrations.llm.settings import ModelSettings
from integrations.llm.token_limits import build_llm_clients

REMEDIES: dict[int | ErrorReason, str] = {  # by HTTP status, or else by reason
    ErrorReason.MISSING_PACKAGE: "",
    401: "Set {key}.token.",
    403: "See that {key}.token may use this model.",
    400: "Check {key}.name. If the server takes no schema, set {key}.json_schema to false.",
    429: "See the quota of {key}.token.",
    ErrorReason.TIMEOUT: "Raise {key}.timeout, or use a smaller model.",
    ErrorReason.INCOMPLETE: "Raise {key}.reply_tokens.",
    ErrorReason.MALFORMED: "Check {key}.provider, or use a model that can reply in JSON.",
}


class ProbeReply(Model):
    word: Literal["hello"]


async def check_models(settings: ModelSettings) -> list[DoctorResult]:
    checks = [_probe_model(tier, client) for tier, client in build_llm_clients(settings).items()]
    results = await asyncio.gather(*checks)
    return results or [DoctorResult("off", "Models", "models.cheap is not set, so only rules speak")]


async def _probe_model(tier: Tier, client: LlmClient) -> DoctorResult:
    description = f"{tier}, {client.endpoint.name} at {client.endpoint.url}"
    try:
        await asyncio.to_thread(client.load_provider)
        start_time = time.monotonic()
        messages = build_messages(build_prompt("Repeat the word.", word="hello"), ProbeReply)
        _, usage = await client.send_request(ChatRequest(messages, reply_type=ProbeReply))
    except BackendError as error:
        remedy = REMEDIES.get(error.status or error.reason, "Check {key}.url and its name.")
        return DoctorResult("fail", "Models", f"{description}: {error}", remedy.format(key=f"models.{tier}"))
    if not usage:
        text = f"{description} counts no tokens, so each call is charged the most that it can cost"
        return DoctorResult("warn", "Models", text)
    return DoctorResult("ok", "Models", f"{description}, answered in {format_latency(time.monotonic() - start_time)}")
