"""Validates Slack's message limits and two project conventions: mrkdwn is verbatim, and `text` is never empty."""

from collections import Counter
from typing import Any

from lab.slack.errors import RejectedRequestError
from lab.slack.messages import Json, list_buttons, list_checkboxes

BUTTON_KEYS = {"type", "text", "action_id", "value", "url", "style", "confirm", "accessibility_label"}
BLOCK_KEYS = {
    "section": {"text", "fields", "accessory", "expand"},
    "header": {"text"},
    "context": {"elements"},
    "actions": {"elements"},
    "divider": set(),
}


def check_message(body: Json, max_text_length: int = 40_000) -> None:
    text = body.get("text")
    if not isinstance(text, str) or not text.strip():
        raise RejectedRequestError("no_text", "every message needs text for its notification")
    if len(text) > max_text_length:
        raise RejectedRequestError("msg_too_long", f"text has {len(text)} characters, over {max_text_length}")
    if "metadata" in body:
        _check_metadata(body["metadata"])
    if body.get("blocks", []) != []:
        _check_blocks(body["blocks"])


def _check_metadata(metadata: Any) -> None:
    match metadata:
        case {"event_type": str(), "event_payload": dict()}:
            return
    raise RejectedRequestError("invalid_metadata_format", "metadata needs event_type and event_payload")


def _check_blocks(blocks: Any) -> None:
    for path, block in _enumerate_items(blocks, "blocks", 50):
        _check_block(block, path)
    _check_unique(blocks, "block_id", "blocks")


def _check_block(block: Any, path: str) -> None:
    _check_type(block, path, *BLOCK_KEYS)
    _check_keys(block, path, BLOCK_KEYS[block["type"]] | {"type", "block_id"})
    if "block_id" in block:
        _check_string(block["block_id"], f"{path}.block_id", 255)
    match block["type"]:
        case "section":
            _check_section(block, path)
        case "header":
            _check_text(block.get("text"), f"{path}.text", 150, plain=True)
        case "context":
            for item_path, element in _enumerate_items(block.get("elements"), f"{path}.elements", 10):
                _check_text(element, item_path, 3000)
        case "actions":
            for item_path, element in _enumerate_items(block.get("elements"), f"{path}.elements", 25):
                _check_control(element, item_path)
    _check_unique(list_buttons(block) + list_checkboxes(block), "action_id", path)


def _check_section(section: Json, path: str) -> None:
    _require_condition("text" in section or "fields" in section, path, "needs text or fields")
    if "text" in section:
        _check_text(section["text"], f"{path}.text", 3000)
    if "fields" in section:
        for item_path, field in _enumerate_items(section["fields"], f"{path}.fields", 10):
            _check_text(field, item_path, 2000)
    if "accessory" in section:
        _check_control(section["accessory"], f"{path}.accessory")


def _check_control(element: Any, path: str) -> None:
    _check_type(element, path, "button", "checkboxes")
    if element["type"] == "button":
        _check_button(element, path)
    else:
        _check_checkboxes(element, path)


def _check_checkboxes(group: Json, path: str) -> None:
    _check_keys(group, path, {"type", "action_id", "options"})
    if "action_id" in group:
        _check_string(group["action_id"], f"{path}.action_id", 255)
    for item_path, option in _enumerate_items(group.get("options"), f"{path}.options", 10):
        _require_condition(isinstance(option, dict), item_path, "must be an object")
        _check_keys(option, item_path, {"text", "value"})
        _check_text(option.get("text"), f"{item_path}.text", 75)
        _check_string(option.get("value"), f"{item_path}.value", 150)
    _check_unique(group["options"], "value", path)


def _check_button(button: Json, path: str) -> None:
    _check_keys(button, path, BUTTON_KEYS)
    _check_text(button.get("text"), f"{path}.text", 75, plain=True)
    for key, limit in {"action_id": 255, "value": 2000, "url": 3000, "accessibility_label": 75}.items():
        if key in button:
            _check_string(button[key], f"{path}.{key}", limit)
    if "style" in button:
        _require_condition(button["style"] in ("primary", "danger"), f"{path}.style", "must be primary or danger")
    if "url" in button:
        scheme, _, address = button["url"].partition("://")
        is_link = scheme in ("http", "https") and address.split() == [address]
        _require_condition(is_link, f"{path}.url", "must be an http(s) link without spaces")
    if "confirm" in button:
        _require_condition(isinstance(button["confirm"], dict), f"{path}.confirm", "must be an object")
        for key, limit in {"title": 100, "text": 300, "confirm": 30, "deny": 30}.items():
            _check_text(button["confirm"].get(key), f"{path}.confirm.{key}", limit, plain=key != "text")


def _check_text(text: Any, path: str, limit: int, plain: bool = False) -> None:
    _check_type(text, path, *(["plain_text"] if plain else ["plain_text", "mrkdwn"]))
    _check_string(text.get("text"), path, limit)
    if text["type"] == "mrkdwn":
        _check_keys(text, path, {"type", "text", "verbatim"})
        _require_condition(text.get("verbatim") is True, path, "must set verbatim")
    else:
        _check_keys(text, path, {"type", "text", "emoji"})


def _check_string(value: Any, path: str, limit: int) -> None:
    _require_condition(isinstance(value, str) and value != "", path, "must be a non-empty string")
    _require_condition(len(value) <= limit, path, f"has {len(value)} characters, over {limit}")


def _check_type(node: Any, path: str, *types: str) -> None:
    _require_condition(isinstance(node, dict) and node.get("type") in types, path, f"must be {' or '.join(types)}")


def _check_keys(node: Json, path: str, allowed: set[str]) -> None:
    _require_condition(node.keys() <= allowed, path, f"has unknown keys {sorted(node.keys() - allowed)}")


def _check_unique(nodes: list[Json], key: str, path: str) -> None:
    for value, count in Counter(node[key] for node in nodes if key in node).items():
        _require_condition(count == 1, path, f"repeats {key} {value!r}")


def _enumerate_items(items: Any, path: str, limit: int) -> list[tuple[str, Any]]:
    _require_condition(isinstance(items, list) and items != [], path, "must be a non-empty list")
    _require_condition(len(items) <= limit, path, f"has {len(items)} items, over {limit}")
    return [(f"{path}[{index}]", item) for index, item in enumerate(items)]


def _require_condition(condition: bool, path: str, problem: str) -> None:
    if not condition:
        raise RejectedRequestError("invalid_blocks", f"{path} {problem}")
