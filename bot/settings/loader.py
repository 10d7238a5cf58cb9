"""Loads the settings and reports validation errors in readable form."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from bot.errors import UsageError
from bot.settings import Settings, SlackCredentials, TeamSettings
from bot.settings.keys import NAME_PLACEHOLDER, fill_placeholders, iter_setting_keys
from bot.settings.secrets import list_configured_secrets
from integrations.http.credentials import register_secrets
from integrations.sources import load_sources

DEFAULT_SETTINGS_FILE = Path("triaged.yaml")
ENV_PREFIX = "TRIAGED_"
HELM_VALUE_HINT = "this is the Helm chart's own. Give it to Helm in a second file."
MISPLACED_KEY_HINTS = {
    **dict.fromkeys(("image", "allow", "existingsecrets"), HELM_VALUE_HINT),
    **{f"slack.{key}": f"set the variable SLACK_{key.upper()} instead." for key in SlackCredentials.model_fields},
}
# Syntax errors that YAML would misinterpret, or reject without a useful message.
SYNTAX_ERROR_HINTS = {
    r"^ +channel: +#[^\s#]": 'YAML reads a bare #name as a comment. Write "#name", or the id',
    r"^ +(token|password|secret): +#[^\s#]": "YAML reads a bare # as a comment. Put the value in quotes",
    r"^ *([\w-]+:)?\xa0": "this has a no-break space, as text from a web page does. Type a plain one",
    r"^ *([\w-]+:|-) +[\u2018\u201c\u201e]": "these quotes are curly. Type straight ones",
    r"^```": "remove this Markdown fence",
}
UNQUOTED_INDICATOR_HINT = "YAML gives a leading !, * or & a meaning of its own. Put the value in quotes"
# Any other key may contain a value, if the space after the colon is missing.
PLAIN_KEY_PATTERN = re.compile(r"[\w./-]+")


def load_settings(path: Path | None = None) -> Settings:
    has_file = path or DEFAULT_SETTINGS_FILE.exists()
    return build_settings(_read_settings_file(path or DEFAULT_SETTINGS_FILE) if has_file else {})


def build_settings(values: dict[str, Any]) -> Settings:
    """Return the settings in `values`, overridden by the environment. Raise `UsageError` listing every error."""
    errors = list(_check_environment_variables())
    values = _drop_empty_keys(values, (), (), errors)
    # pydantic-settings would treat a key with a leading underscore as one of its own options.
    errors += [f"{key}: there is no such key." for key in values if key.startswith("_")]
    try:
        settings = Settings(**{key: value for key, value in values.items() if not key.startswith("_")})
        errors += _check_source_settings(settings)
    except ValidationError as error:
        errors += map(_format_validation_error, error.errors())
    except SettingsError as error:
        errors.append(f"{error}: set its keys one by one, as {ENV_PREFIX}SECTION__KEY")
    if errors:
        raise UsageError("\n".join(f"Wrong setting {message}" for message in errors))
    register_secrets("settings", list_configured_secrets(settings, SlackCredentials()))
    return settings


def _drop_empty_keys(value: Any, path: tuple[str, ...], schema_path: tuple[str, ...], errors: list[str]) -> Any:
    """Return `value` without the keys whose value is None, and append to `errors` if such a key suggests a typo.

    `schema_path` is `path` with placeholders, in the form that `iter_setting_keys` yields.
    """
    entry_path = (*schema_path, NAME_PLACEHOLDER)
    if isinstance(value, list) and entry_path in _get_schema_paths():
        return [_drop_empty_keys(item, (*path, str(index)), entry_path, errors) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    is_team = schema_path in (("namespaces", NAME_PLACEHOLDER), ("services", NAME_PLACEHOLDER))
    result = {}
    for name, child in value.items():
        child_path = (*path, name)
        child_schema = next((item for item in ((*schema_path, name), entry_path) if item in _get_schema_paths()), None)
        if child is not None:
            result[name] = _drop_empty_keys(child, child_path, child_schema, errors) if child_schema else child
        elif not child_schema or not PLAIN_KEY_PATTERN.fullmatch(name):
            # The message omits the key, because it may contain a secret.
            hint = f"Write `key: value`, with a space after the colon.{_suggest_key(child_path)}"
            errors.append(f"{'.'.join(path) or 'at the top level'}: an entry has no value. {hint}")
        elif is_team and name in TeamSettings.model_fields:
            hint = ", or [] for nobody" if name == "approvers" else ""
            errors.append(f"{'.'.join(child_path)}: it has no value. Give one{hint}, or remove it to inherit.")
    return result


@cache
def _get_schema_paths() -> set[tuple[str, ...]]:
    return {schema_path for key in iter_setting_keys() for schema_path in (key.path, key.path[:-1])}


class _SettingsYamlLoader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if anchor and not node.value and not node.style:
            raise yaml.MarkedYAMLError(problem=UNQUOTED_INDICATOR_HINT, problem_mark=node.start_mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping of `node` with lowercase keys. Raise `MarkedYAMLError` on a duplicate key."""
        seen_keys = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen_keys:
                key_label = key.value if PLAIN_KEY_PATTERN.fullmatch(name) else "a key"
                raise yaml.MarkedYAMLError(problem=f"{key_label} is set twice", problem_mark=key.start_mark)
            seen_keys.add(name)
        mapping = super().construct_mapping(node, deep)
        return {str(key).strip().lower(): value for key, value in mapping.items()}


# Leave type conversion to the models. YAML would convert the token 0123 to 83, and the cluster name `no` to false.
for _tag in ("int", "float", "bool", "timestamp"):
    _SettingsYamlLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def _read_settings_file(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        _reject_syntax_errors(path, content.decode(errors="replace"))
        values = yaml.load(content, _SettingsYamlLoader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # `str(error)` would quote the line, which may contain a token
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        # At a tag, alias or anchor, `error.problem` may quote its name, which is the rest of an unquoted secret.
        marks = filter(None, (error.context_mark, error.problem_mark))
        may_quote_value = any(mark.buffer.startswith(("!", "*", "&"), mark.pointer) for mark in marks if mark.buffer)
        problem = UNQUOTED_INDICATOR_HINT if may_quote_value else error.problem
        raise UsageError(f"{path}, line {line}: {problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold `key: value` lines")
    return values or {}


def _reject_syntax_errors(path: Path, text: str) -> None:
    for line_number, line in enumerate(text.splitlines(), 1):
        for pattern, hint in SYNTAX_ERROR_HINTS.items():
            if re.match(pattern, line):
                raise UsageError(f"{path}, line {line_number}: {hint}")


def _suggest_key(path: Sequence[str]) -> str:
    """Return a hint that names a key similar to `path`, or an empty string.

    The section of `path` is searched first, then all sections, in case the indentation is wrong.
    """
    known_paths = [fill_placeholders(key, path) for key in iter_setting_keys()]
    dotted_path = ".".join(path)
    if any(".".join(known_path) == dotted_path for known_path in known_paths):
        return " Write each part of it on a line of its own, indented under the one before."
    siblings = {known_path[-1]: known_path for known_path in known_paths if known_path[:-1] == tuple(path[:-1])}
    # Among keys with the same name the last one is used: one in the same entry, otherwise the least nested.
    known_paths.sort(key=lambda known_path: (known_path[:2] == tuple(path[:2]), -len(known_path)))
    for choices, search_text, cutoff in (
        (siblings, path[-1], 0.7),
        ({known_path[-1]: known_path for known_path in known_paths}, path[-1], 0.8),
        ({".".join(known_path): known_path for known_path in known_paths}, dotted_path, 0.8),
    ):
        if matches := difflib.get_close_matches(search_text, choices, n=1, cutoff=cutoff):
            return f" Did you mean {'.'.join(choices[matches[0]])}?"
    return f" The keys there are {', '.join(siblings)}." if siblings else ""


def _format_validation_error(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    key = ".".join(path)
    if error["type"] == "extra_forbidden" and key in MISPLACED_KEY_HINTS:
        return f"{key}: {MISPLACED_KEY_HINTS[key]}"
    if error["type"] == "extra_forbidden":
        return f"{key}: there is no such key.{_suggest_key(path)}"
    if error["type"] == "model_type":
        return f"{key}: this is a section; indent its keys under it"
    return f"{key}: {error['ctx']['error'] if error['type'] == 'value_error' else error['msg']}"


def _check_environment_variables() -> Iterator[str]:
    """Yield an error for each misspelt TRIAGED_ variable. Other TRIAGED_ variables are ignored, because Kubernetes sets
    some for a Service named triaged."""
    known_variables = {ENV_PREFIX + "__".join(key.path).upper() for key in iter_setting_keys()}
    known_variables.add(f"{ENV_PREFIX}CONFIG")
    for name, value in os.environ.items():
        section, separator, _ = name.upper().removeprefix(ENV_PREFIX).partition("__")
        is_known = ENV_PREFIX + section in known_variables
        if not name.upper().startswith(ENV_PREFIX) or is_known or value.startswith("tcp://"):
            continue
        matches = difflib.get_close_matches(name.upper(), known_variables, n=1, cutoff=0.8 if separator else 0.93)
        if matches or separator:
            yield f"{name}: there is no such key." + (f" Did you mean {matches[0]}?" if matches else "")


def _check_source_settings(settings: Settings) -> Iterator[str]:
    for name, source_settings in settings.webhooks.sources.items():
        sources = load_sources()
        if name not in sources:
            matches = difflib.get_close_matches(name, sources, n=1)
            hint = f"Did you mean {matches[0]}?" if matches else f"The sources are {', '.join(sources)}."
            yield f"webhooks.sources.{name}: there is no such source. {hint}"
        elif source_settings.secret and not sources[name].verify:
            yield f"webhooks.sources.{name}.secret: {name} does not sign. Give it a token."
