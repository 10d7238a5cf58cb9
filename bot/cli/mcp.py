"""Implementation of `triaged mcp`."""

import sys
from importlib.util import find_spec

import structlog

from bot.bootstrap.backends import open_backends
from bot.errors import UsageError
from bot.settings import Settings
lazy from bot.mcp.server import build_server


async def run_mcp_server(settings: Settings) -> None:
    if not find_spec("mcp"):
        raise UsageError("`triaged mcp` needs the MCP SDK. In the checkout: pip install '.[mcp]'")

    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))  # stdout is reserved for the protocol
    async with open_backends(settings) as context:
        await build_server(context).run_stdio_async()
