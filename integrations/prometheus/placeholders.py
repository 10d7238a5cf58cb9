"""Substitutes the placeholders in user-defined PromQL."""

import re

from graphs.models.cluster import Target
from integrations.prometheus.queries import MatcherScope, quote_string

PLACEHOLDER_NAMES = ("selector", "cluster", "namespace", "workload", "pods", "window", "quantile")
# An absent label equals the empty string. A matcher on __name__ would be a parse error beside a metric name.
MATCH_ALL = 'triaged_unset=""'
_PLACEHOLDER = re.compile(r"\$([a-zA-Z_]\w*)")  # not $1, which belongs to label_replace


def require_known_placeholders(query: str) -> str:
    for name in _PLACEHOLDER.findall(query):
        if name not in PLACEHOLDER_NAMES:
            raise ValueError(f"there is no placeholder ${name}; use ${', $'.join(PLACEHOLDER_NAMES)}")
    return query


def fill_placeholders(query: str, target: Target, cluster: MatcherScope, window: str, quantile: float = 0.9) -> str:
    """Return `query` with its placeholders substituted, in parentheses for use as a subexpression."""
    values = {
        "selector": ",".join(cluster.select_target(target).matchers),
        "cluster": ",".join(cluster.matchers) or MATCH_ALL,
        "namespace": _escape_string(target.namespace),
        "workload": _escape_string(target.name),
        "pods": _escape_string(target.pod_pattern),
        "window": window,
        "quantile": str(quantile),
    }
    filled = _PLACEHOLDER.sub(lambda placeholder: values[placeholder[1]], query)
    return f"({filled}\n)" if "#" in query else f"({filled})"  # a trailing comment would hide the `)`


def _escape_string(text: str) -> str:
    """Escape `text` so that it cannot terminate a string in any of PromQL's three quote styles."""
    return "".join(f"\\x{ord(char):02x}" if char in "\"'`" else quote_string(char)[1:-1] for char in text)
