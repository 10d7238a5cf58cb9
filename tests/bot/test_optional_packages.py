"""An installation without extras, tested in a subprocess because the test process has imported every extra."""

import json
import subprocess
import sys
from pathlib import Path

SETTINGS = {"prometheus": {"url": "http://prometheus.invalid"}, "slack": {"channel": "C1"}, "webhooks": {"token": "t"}}
MODEL = {"url": "http://model.invalid", "name": "small"}
# Maps each extra to a command that requires it, and to the additional settings for that command.
COMMANDS = {
    "none": (["serve", "--dry-run"], {}),
    "postgres": (["incidents"], {"database": {"url": "postgresql://database.invalid/triaged"}}),
    "reports": (["serve", "--dry-run"], {"reports": {"apprise": {"team": "json://reports.invalid"}}}),
    "openai": (["serve", "--dry-run"], {"models": {"cheap": MODEL | {"provider": "openai"}}}),
    "anthropic": (["serve", "--dry-run"], {"models": {"cheap": MODEL | {"provider": "anthropic"}}}),
    "mcp": (["mcp"], {}),
}
PROGRAM = """
import json, sys
from pathlib import Path
from typer.testing import CliRunner

sys.modules.update(dict.fromkeys([
    "psycopg", "psycopg_pool", "procrastinate", "langgraph.checkpoint.postgres", "apprise", "mcp", "promql_parser",
    "openai", "langchain_openai", "anthropic", "langchain_anthropic",
]))
from bot.cli import app

path, results = Path(sys.argv[1]), {}
for extra, (args, settings) in json.load(sys.stdin).items():
    path.write_text(json.dumps(settings))
    result = CliRunner().invoke(app, [*args, "--config", str(path)], catch_exceptions=False)
    results[extra] = {"exit_code": result.exit_code, "stderr": result.stderr}
print(json.dumps(results))
"""


def test_without_extras_server_starts_and_optional_features_print_install_hint(monkeypatch, tmp_path):
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-1")
    monkeypatch.setenv("SLACK_SIGNING_SECRET", "signing-secret")
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, tmp_path / "triaged.yaml"],
        input=json.dumps({extra: (args, SETTINGS | settings) for extra, (args, settings) in COMMANDS.items()}),
        cwd=Path(__file__).parents[2],
        text=True,
        timeout=120,
    )
    results = json.loads(output)
    assert results.pop("none")["exit_code"] == 0
    for extra, result in results.items():
        assert result["exit_code"] == 2
        assert f"pip install '.[{extra}]'" in result["stderr"]
