"""Logging for the server and its libraries: JSON lines, or plain text on a terminal."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

import structlog
from structlog.stdlib import ProcessorFormatter
from structlog.typing import EventDict, Processor

from graphs.masking import mask_secrets
from graphs.masking.registry import replace_encodings
from integrations.http.credentials import list_encodings


def configure_logging(secrets: Iterable[str]) -> None:
    """Configure logging, and mask `secrets` even if they are ordinary words that the masking rules would keep."""
    encodings = list_encodings(secrets)

    def mask_value(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        return mask_secrets(replace_encodings(str(value), encodings))

    def mask_event(logger: object, level: str, event: EventDict) -> EventDict:
        return {key: mask_value(value) for key, value in event.items()}

    shared_processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    final_processors: list[Processor] = [
        structlog.processors.format_exc_info,  # without local variables, which hold tokens
        mask_event,
        structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler()  # unlike print, it survives a full disk
    formatter = ProcessorFormatter(
        processors=[ProcessorFormatter.remove_processors_meta, *final_processors],
        foreign_pre_chain=[*shared_processors, structlog.stdlib.add_logger_name],
    )
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("bot").setLevel(logging.INFO)
    for logger_name in ("urllib3", "slack_bolt.AsyncApp"):  # these warn of each retry, and of the token at each start
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    processors = [*shared_processors, ProcessorFormatter.wrap_for_formatter]
    structlog.configure(processors, logger_factory=lambda: logging.getLogger("bot"))
