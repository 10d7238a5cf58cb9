"""Runs the CLI from async tests."""

import asyncio

from typer.testing import CliRunner

from bot.cli import app


async def run_cli(*args):
    """Run the CLI with `args` in a thread, so that the test's servers keep responding."""
    return await asyncio.to_thread(CliRunner().invoke, app, args, catch_exceptions=False)
