"""Tests that a name, whatever its content, changes only the string literals of a PromQL query."""

import re

import promql_parser
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.cluster import Target
from integrations.prometheus.catalog import OwnerLabels, load_builtin_catalog
from integrations.prometheus.containers import ContainerQueries
from integrations.prometheus.metric_discovery import MetricDiscovery
from integrations.prometheus.placeholders import fill_placeholders
from integrations.prometheus.queries import (
    Grouping,
    MatcherScope,
    WorkloadSelection,
    build_loose_pod_pattern,
    build_metric_regex,
    build_name_regex,
    format_matcher,
)
from integrations.prometheus.request_sources import FamilySource

NAMES = st.text("\"'`\\{}()[]|,#$.*\n a", min_size=1, max_size=20) | st.text(min_size=1) | st.just("$pods")
STRING = re.compile(r"""(?<=pod=~)`[^`]*`|(["'`])(?:(?!\1)[^\\\n]|\\["\\bfnrtux])*\1""")
CUSTOM_QUERY = """a{$selector} + b{$cluster,c="$namespace",d='$workload',e=~`$pods`}"""


def build_query_skeletons(namespace, name, other_name):
    """Return every kind of query for `namespace`, `name` and `other_name`, with its string literals emptied."""
    target = Target(namespace=namespace, kind="Deployment", name=name)
    cluster = MatcherScope().add_matchers(format_matcher("cluster", "=", other_name))
    source = FamilySource(
        "http",
        load_builtin_catalog().families["http"],
        WorkloadSelection.from_target(target),
        cluster,
        OwnerLabels("pod", "pod", "namespace"),
        is_native_histogram=False,
    )
    queries = [
        MetricDiscovery(
            load_builtin_catalog().select_inbound(), cluster, WorkloadSelection.from_target(target)
        ).build_query(600),
        source.build_counts_query(30),
        source.build_rates_query(Grouping("pod", (name, other_name)), 120),
        source.build_mean_query(30, Grouping()),
        source.build_pod_quantile_query(30, 0.9, [name, other_name]),
        ContainerQueries(
            cluster, WorkloadSelection.from_target(target), build_loose_pod_pattern(target)
        ).build_throttling_query(120),
        source.counter,
        source.build_total_counts_query().render_query([name], [name, f"{name}-2"], 30),
        fill_placeholders(CUSTOM_QUERY, target, cluster, "30s"),
    ]
    return [STRING.sub('""', query) for query in queries]


@given(NAMES, NAMES, NAMES)
def test_names_do_not_change_query_structure(namespace, name, other_name):
    assert build_query_skeletons(namespace, name, other_name) == build_query_skeletons("shop", "web", "east")


@given(NAMES)
def test_quoted_name_round_trips_through_promql_parser(name):
    target = Target(namespace=name, kind="Deployment", name=name)
    (direct,) = promql_parser.parse(
        MatcherScope().add_matchers(format_matcher("a", "=", name)).build_selector("m")
    ).matchers.matchers
    (filled,) = promql_parser.parse(
        fill_placeholders("m{a='$workload'}", target, MatcherScope(), "30s")
    ).expr.matchers.matchers
    assert direct.value == filled.value == name


@given(st.lists(NAMES, min_size=1), NAMES)
def test_name_regex_matches_only_listed_names(names, other_name):
    assert all(re.fullmatch(build_name_regex(names), name) for name in names)
    assert bool(re.fullmatch(build_name_regex(names), other_name)) == (other_name in names)


@given(st.lists(st.text("ab_", min_size=1, max_size=6), min_size=1), st.text("ab_", max_size=6))
def test_compacted_metric_regex_matches_only_listed_names(names, other_name):
    assert all(re.fullmatch(build_metric_regex(names), name) for name in names)
    assert bool(re.fullmatch(build_metric_regex(names), other_name)) == (other_name in names)
