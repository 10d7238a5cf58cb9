"""Finds dependency names and failed calls in a workload's logs and traces."""

import re
from collections.abc import Callable

from graphs.analysis.case import Case

HOST_NAME = re.compile(r"(?:(?<![\w/-])|(?<=//))([\w-]+)(?=(?:\.([\w-]+))?)")
# DNS error messages of Go, glibc, musl, Java, Node and gRPC.
DNS_ERROR = re.compile(
    r"(?i)lookup \S+( on \S+)?: .{0,80}(no such host|timeout|server misbehaving|refused)|failure in name resolution"
    r"|name or service not known|name does not resolve|UnknownHostException|EAI_AGAIN|ENOTFOUND"
    r"|could not resolve host|dns resolution failed|could not translate host name"
)
CALL_ERROR = re.compile(
    r"(?i)time[ds]? ?out|deadline|refused|reset by peer|broken pipe|unavailable|unreachable|upstream|gateway|circuit"
    r"|\b(?:conn|econn|dial|g?rpc|socket|pool|retr[yi]|call|fetch|eof\b|50[234]\b)"
    r"|(?:Connect|Socket|Http|Client|SQL)\w*(?:Exception|Error)"
)
# Reports a failure without its reason.
GENERIC_SERVER_ERROR = re.compile(r"(?i)\b5\d\d\b|request failed|internal (?:server )?error")


def build_mention_matcher(case: Case) -> Callable[[str], bool]:
    """Return a predicate for whether `namespace/name` occurs as a host name in the logs or traces. URL paths do not
    match, since they may be the workload's own, and `db.shop` does not match `reports/db`."""
    traces = case.observations.traces
    texts = [pattern.example for pattern in case.patterns]
    texts += [f"{span.service} {span.peer}" for span in traces.failing_spans] if traces else []
    hosts = {host for text in texts for host in HOST_NAME.findall(text.lower())}

    def is_mentioned(service: str) -> bool:
        namespace, _, name = service.partition("/")
        return (name, "") in hosts or (name, namespace) in hosts

    return is_mentioned


def has_dns_errors(case: Case) -> bool:
    return any(DNS_ERROR.search(pattern.example) for pattern in case.patterns)


def has_call_errors(case: Case) -> bool:
    return has_dns_errors(case) or any(CALL_ERROR.search(pattern.example) for pattern in case.patterns)


def has_specific_errors(case: Case) -> bool:
    """Return whether a log pattern of `case` is not a generic server error. Assumes `has_call_errors` is false."""
    return bool(case.patterns) and not all(GENERIC_SERVER_ERROR.search(pattern.example) for pattern in case.patterns)
