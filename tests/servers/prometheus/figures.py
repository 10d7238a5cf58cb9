"""Runs the queries that a claim cites, and reports the figures in its text that the results do not reproduce."""

import re
from collections import defaultdict
from contextlib import suppress

import promql_parser
import requests

from graphs import formatting
from graphs.models.citations import SOURCE_SEPARATOR
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT

DURATION = r"\d+ (?:s|min|h|days)\b"
# Matches numbers from Kubernetes, the clock or the query's parameters. Every other number must be in a query result.
NOT_FROM_METRICS = re.compile(
    rf"(\d+ of )?(its )?\d+ (pods?|Ready)\b|These \d+|(\d+ of )?[Tt]he other \d+|\d+ more\b|revision \d+|\d\d:\d\d"
    rf"|{DURATION} ago|\b(in|over|for|about)( the last)? {DURATION}|of (its )?(limit of )?[\d,]+( MiB|m)\b"
)
WINDOW = re.compile(rf"\bin (?:the last )?({DURATION})")
FIGURE = re.compile(
    r"(?<![\w./-])<?\d[\d,]*(?:\.\d+)?(%| ms| s|/s| MiB an hour| MiB|m| cores|(?<=\.\d) times|)(?![\w-])"
)
FORMATS = {
    "%": ("ratio", formatting.format_percent),
    " ms": ("latency", formatting.format_latency),
    " s": ("latency", formatting.format_latency),
    "/s": ("rate", formatting.format_rate),
    " MiB": ("bytes", formatting.format_bytes),
    "m": ("cores", lambda cores: f"{cores * 1000:,.0f}m"),
    " cores": ("cores", lambda cores: f"{cores:.2f} cores"),
    " times": ("factor", lambda factor: f"{factor:.1f} times"),
    "": ("count", lambda count: f"{count:,.0f}"),
}


def list_queries(claim):
    queries = []
    for source in claim.source.split(SOURCE_SEPARATOR):
        with suppress(ValueError):  # other sources name Kubernetes objects or logs
            promql_parser.parse(source)
            queries += [source] if "{" in source else []
    return queries


def find_mismatches(url, claim):
    text, queries = claim.text, list_queries(claim)
    values = defaultdict(list)
    for query in queries:
        for statistic, value in _derive_statistics(query, _evaluate_query(url, query, claim), text):
            values[statistic].append(value)
    values["factor"] = [current / baseline for current in values["rate"] for baseline in values["rate"] if baseline]
    values["ratio"] += [used / (used + free) for used in values["used"] for free in values["free"]]
    mismatches = []
    for figure in FIGURE.finditer(NOT_FROM_METRICS.sub("", text)):
        if figure[1] == " MiB an hour":
            is_reproduced = _matches_slope(float(figure[0].split()[0].replace(",", "")), queries, values["bytes"])
        else:
            statistic, format_value = FORMATS[figure[1]]
            is_reproduced = figure[0] in map(format_value, values[statistic])
        mismatches += [] if is_reproduced else [figure[0]]
    ranges = {
        formatting.format_duration(int(seconds)) for query in queries for seconds in re.findall(r"\[(\d+)s\]", query)
    }
    return mismatches + [window for window in WINDOW.findall(text) if ranges and window not in ranges]


def _evaluate_query(url, query, claim):
    response = requests.get(f"{url}/api/v1/query", {"query": query, "time": claim.at.timestamp()}, timeout=10)
    assert response.ok, response.text
    return [(row["metric"], float(row["value"][1])) for row in response.json()["data"]["result"]]


def _derive_statistics(query, rows, text):
    """Yield (statistic, value) pairs from `rows`, summing over status codes and containers but never over pods."""
    named_pod_rows = [row for row in rows if row[0].get("pod", "\0") in text]
    if named_pod_rows and not re.search("siblings|median", text):
        rows = named_pod_rows
    totals, errors = defaultdict(float), defaultdict(float)
    for labels, value in rows:
        group = frozenset(item for item in labels.items() if item[0] not in ("code", "container", "triaged_part"))
        is_error_row = labels.get("triaged_part") == "errors"  # only in the results of custom queries
        totals[group] += 0 if is_error_row else value
        errors[group] += value if is_error_row or labels.get("code") == "500" else 0
    pod_count = int(match[1]) if (match := re.search(r"in (\d+) pods", text)) else 1
    for group, total in totals.items():
        if "http_request_duration" in query:
            names_quantile = bool(re.search(r"\bp\d+\b", text))
            if names_quantile == ("histogram_quantile" in query):
                yield "latency", total
        elif "http_requests_total" in query:
            yield "ratio", errors[group] / total if total else 0
            if window := re.search(r"increase.*\[(\d+)s\]|\) \* (\d+)", query):
                yield from (("count", total), ("count", errors[group]), ("rate", total / int(window[1] or window[2])))
            else:
                yield "rate", total
        elif "kubelet_volume_stats" in query:
            yield from (("bytes", total), ("used" if "used_bytes" in query else "free", total))
        elif "restarts_total" in query or "in_flight" in query:
            yield "count", total
        elif "_bytes" in query:
            yield from (("bytes", total), ("bytes", total / pod_count), ("ratio", total / MEMORY_LIMIT))
        elif "cpu_usage" in query:
            yield from (("cores", total), ("cores", total / pod_count), ("ratio", total / CPU_LIMIT))
        else:
            yield "ratio", total


def _matches_slope(mebibytes_per_hour, queries, values):
    """Return whether any two `values` differ by `mebibytes_per_hour` over the time range that `queries` cite."""
    times = [int(re.search(r"@ (\d+)", query)[1]) for query in queries]
    hours = (max(times) - min(times)) / 3600
    slopes = ((last - first) / 2**20 / hours for first in values for last in values)
    return any(abs(slope - mebibytes_per_hour) <= max(0.05 * mebibytes_per_hour, 0.5) for slope in slopes)
