"""The Slack app's manifest."""

from importlib import resources

import yaml


def read_manifest() -> str:
    return resources.files(__package__).joinpath("manifest.yaml").read_text("utf-8")


def list_bot_scopes() -> list[str]:
    return list(yaml.safe_load(read_manifest())["oauth_config"]["scopes"]["bot"])
