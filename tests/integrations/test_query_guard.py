import promql_parser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.metrics import RefusedQueryError
from integrations.prometheus.queries import MatcherScope
from integrations.prometheus.query_guard import restrict_query

SCOPE = MatcherScope().add_matchers('cluster="east"', 'namespace="shop"')
SELECTORS = st.sampled_from(["a", "b", 'a{namespace="bank"}', 'b{cluster=~".*",x!="y"}', "rate(a[5m])"])
QUERY_TEMPLATES = [
    "sum by (pod) ({})",
    "({})",
    "-{}",
    "topk(3, {})",
    "{} / {}",
    "{} or {}",
    "{} > bool on (pod) {}",
    "{} ^ 2",
]
QUERIES = st.recursive(
    SELECTORS, lambda inner: st.builds(str.format, st.sampled_from(QUERY_TEMPLATES), inner, inner), max_leaves=4
)


@given(QUERIES)
def test_query_guard_only_adds_scope_to_every_selector(query):
    restricted, matcher_sets = restrict_query(query, SCOPE, "ab"), []

    def collect_matchers(node):
        node = getattr(node, "vector_selector", node)
        if isinstance(node, promql_parser.VectorSelector):
            matcher_sets.append({str(matcher) for matcher in node.matchers.matchers})

    promql_parser.walk(promql_parser.parse(restricted.query), collect_matchers)
    assert matcher_sets
    assert all(set(SCOPE.matchers) <= matchers for matchers in matcher_sets)
    unscoped_query = restricted.query.replace(",".join(SCOPE.matchers), "").replace("{,", "{").replace("{}", "")
    assert promql_parser.parse(unscoped_query).prettify() == promql_parser.parse(query).prettify()


@pytest.mark.parametrize(
    "query",
    [
        *("", "sum(", "42", "a[5m]", "c", '{job="x"}', '{__name__=~".+"}', "rate(a[2d])", "a offset 1w", "a @ 1"),
        *("max_over_time(a[1h:1s])", 'label_replace(a, "x", "<!channel>", "", "")', 'count_values("x", a)'),
        *("absent(a)", "a * on (x) group_left b", "a+a+a+a+a", 'a{x="1" or y="2"}', r'a{x="\"} or b{y=\""}'),
        *("(" * 290 + "a" + ")" * 290, "-" * 599 + "a", "a" + " " * 600, "rate(a[999999999999y])"),
    ],
    ids=lambda query: query[:30],
)
def test_query_guard_rejects_invalid_or_unsafe_query(query):
    with pytest.raises(RefusedQueryError):
        restrict_query(query, SCOPE, {"a", "b"})
