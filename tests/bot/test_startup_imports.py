"""Imports of the commands that must start fast, tested in a subprocess because pytest has loaded every module."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
from bot.cli import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


@pytest.mark.parametrize("args", [["--help"], ["check", "--help"], ["init", "--slack-manifest"]], ids=" ".join)
def test_fast_start_command_imports_no_settings_database_graph_or_client_library(args):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, *args],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded_modules = set(result.stderr.split())
    assert "typer" in loaded_modules
    assert not loaded_modules & {"pydantic_settings", "sqlalchemy", "langgraph", "kubernetes", "aiohttp"}
