import re
import subprocess
import sys
from pathlib import Path

import yaml
from slack_sdk.web.async_client import AsyncWebClient

from lab.slack.methods import SCOPE_BY_METHOD

ROOT = Path(__file__).parents[2]
NO_BOT_SCOPE = {"auth.test", "apps.connections.open", "chat.getPermalink"}


def test_manifest_scopes_equal_scopes_used_by_code():
    code = "".join(file.read_text() for package in ("bot", "integrations") for file in (ROOT / package).rglob("*.py"))
    called_methods = {name for name in re.findall(r"client\.([a-z]+_\w+)", code) if hasattr(AsyncWebClient, name)}
    required_scopes = {
        SCOPE_BY_METHOD[method] for method in {name.replace("_", ".") for name in called_methods} - NO_BOT_SCOPE
    }
    required_scopes |= (
        {"groups:history"} if "channels:history" in required_scopes else set()
    )  # the equivalent scope for private channels
    required_scopes |= {"groups:read"} if "channels:read" in required_scopes else set()
    required_scopes |= {"commands"} if "@app.command(re" in code else set()
    required_scopes |= {"app_mentions:read"} if '@app.event("app_mention"' in code else set()

    command = [sys.executable, "-c", "from bot.cli import app; app()", "init", "--slack-manifest"]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, check=True, timeout=60).stdout
    assert sorted(yaml.safe_load(stdout)["oauth_config"]["scopes"]["bot"]) == sorted(required_scopes)
