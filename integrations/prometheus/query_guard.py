"""Validates untrusted PromQL and restricts it to one scope. Only constructs known to be cheap are allowed."""

import re
from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

import promql_parser as promql

from graphs.models.metrics import RefusedQueryError
from integrations.prometheus.queries import MatcherScope

MAX_QUERY_LENGTH = 600
MAX_DEPTH = 12
MAX_SELECTORS = 4
MAX_RANGE = timedelta(hours=24)
OPERATORS = frozendict({"Equal": "=", "NotEqual": "!=", "Re": "=~", "NotRe": "!~"})
ALLOWED_AGGREGATIONS = {"sum", "avg", "min", "max", "count", "topk", "bottomk", "quantile", "stddev"}
# None of these creates a label or a series, so a result contains no text from the query's author.
ALLOWED_FUNCTIONS = {
    *("rate", "irate", "increase", "delta", "deriv", "changes", "resets", "histogram_quantile", "abs", "round"),
    *("ceil", "floor", "clamp_min", "clamp_max", "sort", "sort_desc"),
    *(f"{kind}_over_time" for kind in ("avg", "min", "max", "sum", "count", "last", "quantile")),
}
LABEL_NAME_PATTERN = re.compile("[a-zA-Z_][a-zA-Z0-9_]{0,60}")
LABEL_VALUE_PATTERN = re.compile(r"[\w.*+?|()\[\]/: -]{0,80}", re.ASCII)


class SelectorRead(NamedTuple):
    selector: str
    range: timedelta


class RestrictedQuery(NamedTuple):
    query: str
    reads: list[SelectorRead]


def restrict_query(query: str, scope: MatcherScope, metric_names: Collection[str]) -> RestrictedQuery:
    """Validate `query`. Return it regenerated from its syntax tree, with the matchers of `scope` on each selector."""
    if len(query) > MAX_QUERY_LENGTH:
        raise RefusedQueryError(f"it is longer than {MAX_QUERY_LENGTH} characters.")
    try:
        tree = promql.parse(query)
    except ValueError:
        raise RefusedQueryError("it is not PromQL.") from None
    if isinstance(tree, promql.MatrixSelector):
        raise RefusedQueryError("it gives raw samples, not a number.")
    rewriter = _QueryRewriter(scope, metric_names)
    restricted = rewriter.rewrite_node(tree, 0)
    if not 0 < len(rewriter.reads) <= MAX_SELECTORS:
        raise RefusedQueryError(f"it must read from 1 to {MAX_SELECTORS} metrics.")
    return RestrictedQuery(restricted, rewriter.reads)


class _QueryRewriter:
    def __init__(self, scope: MatcherScope, metric_names: Collection[str]) -> None:
        self._scope, self._metric_names = scope, metric_names
        self.reads: list[SelectorRead] = []

    def rewrite_node(self, node: promql.Expr, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise RefusedQueryError("it is nested too deeply.")

        def rewrite_child(child: promql.Expr) -> str:
            return self.rewrite_node(child, depth + 1)

        match node:
            case promql.NumberLiteral():
                return f"{node.val:.15g}"
            case promql.ParenExpr():
                return f"({rewrite_child(node.expr)})"
            case promql.UnaryExpr():
                return f"-{rewrite_child(node.expr)}"
            case promql.VectorSelector():
                return self._rewrite_selector(node, timedelta())
            case promql.MatrixSelector():
                if not timedelta(seconds=1) <= node.range <= MAX_RANGE:
                    raise RefusedQueryError("a range must be from 1 second to 24 hours.")
                return f"{self._rewrite_selector(node.vector_selector, node.range)}[{node.range.total_seconds():.0f}s]"
            case promql.Call() if node.func.name in ALLOWED_FUNCTIONS:
                return f"{node.func.name}({', '.join(map(rewrite_child, node.args))})"
            case promql.AggregateExpr() if str(node.op) in ALLOWED_AGGREGATIONS:
                grouping = ""
                if node.modifier:
                    keyword = "by" if node.modifier.type == promql.AggModifierType.By else "without"
                    grouping = f" {keyword} ({_format_label_names(node.modifier.labels)}) "
                return f"{node.op}{grouping}({', '.join(map(rewrite_child, filter(None, [node.param, node.expr])))})"
            case promql.BinaryExpr():
                left, matching = rewrite_child(node.lhs), _format_vector_matching(node.modifier)
                return f"{left} {node.op}{matching} {rewrite_child(node.rhs)}"
        raise RefusedQueryError("it uses a subquery, a string or a function that is not allowed.")

    def _rewrite_selector(self, node: promql.VectorSelector, duration: timedelta) -> str:
        if node.name not in self._metric_names:
            raise RefusedQueryError("it reads a metric that this workload does not have.")
        if node.offset or node.at or node.matchers.or_matchers:
            raise RefusedQueryError("it uses offset, @ or alternative matchers.")
        scope = self._scope
        for item in node.matchers.matchers:
            if item.name == "__name__" or not LABEL_VALUE_PATTERN.fullmatch(item.value):
                raise RefusedQueryError("one of its matchers is not allowed.")
            label = _format_label_names([item.name])
            scope = scope.add_matcher(label, OPERATORS[str(item.op).rpartition(".")[2]], item.value)
        # Matchers are ANDed, so the query's matchers can narrow the scope but never widen it.
        selector = scope.build_selector(str(node.name))
        self.reads.append(SelectorRead(selector, duration))
        return selector


def _format_vector_matching(modifier: promql.BinModifier | None) -> str:
    if not modifier:
        return ""
    has_fill = modifier.fill_values.lhs is not None or modifier.fill_values.rhs is not None
    if has_fill or modifier.card in (promql.VectorMatchCardinality.ManyToOne, promql.VectorMatchCardinality.OneToMany):
        raise RefusedQueryError("it joins with group_left, group_right or fill.")
    text = " bool" if modifier.return_bool else ""
    if modifier.matching:
        keyword = "on" if modifier.matching.type == promql.LabelModifierType.Include else "ignoring"
        text += f" {keyword} ({_format_label_names(modifier.matching.labels)})"
    return text


def _format_label_names(names: list[str]) -> str:
    if not all(map(LABEL_NAME_PATTERN.fullmatch, names)):
        raise RefusedQueryError("one of its labels is not allowed.")
    return ", ".join(names)
