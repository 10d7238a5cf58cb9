"""Generates the chart's values.schema.json. Run `python -m helm.schema` after adding a setting or a value."""

import json
from pathlib import Path
from typing import Any, get_args

from bot.settings import Settings, SlackCredentials
from graphs.models.writes import Permission

JsonSchema = dict[str, Any]

SCHEMA_FILE = Path(__file__).with_name("triaged") / "values.schema.json"
STRING, BOOLEAN, OBJECT, ARRAY = ({"type": kind} for kind in ("string", "boolean", "object", "array"))
STRING_MAP = OBJECT | {"additionalProperties": STRING}
NAMESPACE_PATTERN = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def build_object_schema(**properties: JsonSchema) -> JsonSchema:
    return OBJECT | {"additionalProperties": False, "properties": properties}


def build_pattern_schema(pattern: str) -> JsonSchema:
    return STRING | {"pattern": f"^({pattern})$"}


CHART_PROPERTIES: JsonSchema = {
    "global": OBJECT,  # `global` and `enabled` are set by a parent chart
    "enabled": BOOLEAN,
    "image": build_object_schema(
        repository=STRING, tag=STRING, pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]}
    ),
    "allow": build_object_schema(
        **{name: ARRAY | {"items": build_pattern_schema(rf"|\*|{NAMESPACE_PATTERN}")} for name in get_args(Permission)}
    ),
    "existingSecrets": OBJECT
    | {
        "propertyNames": build_pattern_schema("(SLACK|TRIAGED)_[A-Z0-9_]+"),
        "additionalProperties": build_object_schema(name=STRING, key=STRING) | {"required": ["name"]},
    },
    "upgradeCheck": BOOLEAN,
    "deployedSchemaRevision": STRING,
    "replicas": {"type": "integer", "minimum": 0},
    "persistence": build_object_schema(
        enabled=BOOLEAN, size=STRING, storageClass={"type": ["string", "null"]}, existingClaim=STRING
    ),
    "rbac": build_object_schema(create=BOOLEAN, pauseReaders=STRING),
    "serviceAccount": build_object_schema(create=BOOLEAN, name=STRING, annotations=STRING_MAP),
    "serviceMonitor": build_object_schema(
        enabled=BOOLEAN, interval=build_pattern_schema("[0-9]+[sm]"), labels=STRING_MAP
    ),
    "prometheusRule": build_object_schema(enabled=BOOLEAN, labels=STRING_MAP),
    "networkPolicy": build_object_schema(enabled=BOOLEAN, egress=ARRAY, **{"from": ARRAY}),
    "ingress": build_object_schema(
        enabled=BOOLEAN,
        host=STRING,
        className=STRING,
        tlsSecret=STRING,
        annotations=STRING_MAP,
        # `/` is not allowed, because it would expose /metrics.
        paths=ARRAY
        | {"minItems": 1, "items": build_pattern_schema("/incidents|/webhooks(/[a-z0-9_-]+)?|/slack/events")},
    ),
    **dict.fromkeys(("fullnameOverride", "priorityClassName", "runbooksConfigMap"), STRING),
    **dict.fromkeys(("podAnnotations", "podLabels", "nodeSelector"), STRING_MAP),
    **dict.fromkeys(("resources", "podSecurityContext", "affinity"), OBJECT),
    **dict.fromkeys(("imagePullSecrets", "tolerations", "extraEnv", "extraVolumes", "extraVolumeMounts"), ARRAY),
}


def simplify_schema(node: JsonSchema, definitions: JsonSchema) -> JsonSchema:
    """Return `node` reduced to its keys and string types. The server itself validates values such as 5% and 15m."""
    if "$ref" in node:
        return simplify_schema(definitions[node["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in node:
        options = [option for option in node["anyOf"] if option != {"type": "null"}]
        return simplify_schema(options[0], definitions) if len(options) == 1 else {}
    if "properties" in node:
        properties = {key: simplify_schema(value, definitions) for key, value in node["properties"].items()}
        return build_object_schema(**properties) | {"type": ["object", "null"]}
    if node.get("type") == "string" and node.get("format") != "duration":
        return {
            "type": ["string", "null"]
        }  # rejects numbers, because Helm has already converted 1.10 to 1.1 and 0123 to 83
    for keyword in ("additionalProperties", "items"):
        if isinstance(node.get(keyword), dict) and (item_schema := simplify_schema(node[keyword], definitions)):
            return {keyword: item_schema}
    return {}


def render_schema() -> str:
    model_schema = Settings.model_json_schema()
    settings = simplify_schema(model_schema, model_schema["$defs"])["properties"]
    assert not settings.keys() & CHART_PROPERTIES.keys()
    settings["slack"]["properties"] |= dict.fromkeys(SlackCredentials.model_fields, STRING)
    # The chart's templates read these values directly.
    settings["kubernetes"]["properties"]["namespace"] = build_pattern_schema(f"|{NAMESPACE_PATTERN}")
    settings["webhooks"]["properties"]["token"] = settings["database"]["properties"]["url"] = STRING
    settings["server"]["properties"]["port"] = {"type": "integer", "minimum": 1024, "maximum": 65535}
    lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in (settings | CHART_PROPERTIES).items())
    header = '{\n  "type": "object",\n  "additionalProperties": false,\n  "properties": {\n'
    return header + ",\n".join(lines) + "\n  }\n}\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(render_schema())
