"""Aggregates sampled traces into a masked, truncated `TraceSample`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from graphs.masking import build_excerpt
from graphs.models.traces import FailingSpan, TraceSample
from integrations.traces.settings import TRACE_ID_PLACEHOLDER
from integrations.traces.spans import OUTBOUND_KINDS, TraceSpan

MAX_FAILURES = 5
MAX_CALLEES = 20
MAX_NAME_LENGTH = 120
MAX_ERROR_LENGTH = 200


def summarize_traces(spans: Iterable[TraceSpan], service: str, link_template: str, source: str) -> TraceSample:
    traces: defaultdict[str, list[TraceSpan]] = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    # The grouping key excludes the error message, which often contains an id or a duration.
    failures: defaultdict[tuple[str, str, str], list[TraceSpan]] = defaultdict(list)
    callees: Counter[tuple[str, str]] = Counter()
    for trace_id in sorted(traces):
        tree = SpanTree(traces[trace_id])
        if deepest_failure := tree.find_deepest_failure(service):
            span, peer = deepest_failure
            failures[_sanitize_text(span.service), _sanitize_text(span.operation), _sanitize_text(peer)].append(span)
            trace_callees = set(tree.list_callees(service))
            callees.update((_sanitize_text(namespace), _sanitize_text(name)) for namespace, name in trace_callees)
    top_failures = sorted(failures.items(), key=lambda item: (-len(item[1]), item[0]))[:MAX_FAILURES]
    top_callees = sorted(callees, key=lambda callee: (-callees[callee], callee))[:MAX_CALLEES]
    return TraceSample(
        trace_count=sum(map(len, failures.values())),
        failing_spans=tuple(
            FailingSpan(
                service=span_service,
                operation=operation,
                error=_sanitize_text(examples[0].error, MAX_ERROR_LENGTH),
                peer=peer or None,
                trace_count=len(examples),
                url=link_template.replace(TRACE_ID_PLACEHOLDER, examples[0].trace_id),
            )
            for (span_service, operation, peer), examples in top_failures
        ),
        callees=tuple(f"{namespace}/{name}" if namespace else name for namespace, name in top_callees),
        source=_sanitize_text(source, 2 * MAX_ERROR_LENGTH),
    )


def _sanitize_text(text: str | None, max_length: int = MAX_NAME_LENGTH) -> str:
    return build_excerpt(text or "", max_length)


class SpanTree:
    """The spans of one trace, tolerating missing parents and cycles. Nodes are indexes, because ids may repeat."""

    def __init__(self, spans: Sequence[TraceSpan]) -> None:
        self._spans = sorted(spans, key=lambda span: (span.start, span.id, span.kind not in OUTBOUND_KINDS))
        self._children: defaultdict[int, list[int]] = defaultdict(list)
        self._roots: list[int] = []
        # Zipkin uses one id for the client and server spans. The server span is the child, and owns the children.
        index_by_id = {span.id: index for index, span in enumerate(self._spans) if span.kind in OUTBOUND_KINDS}
        client_index_by_id = dict(index_by_id)
        index_by_id |= {span.id: index for index, span in enumerate(self._spans) if span.kind not in OUTBOUND_KINDS}
        for index, span in enumerate(self._spans):
            parent = None if span.kind in OUTBOUND_KINDS else client_index_by_id.get(span.id)
            if parent is None:
                parent = index_by_id.get(span.parent_id or "")
            (self._roots if parent is None else self._children[parent]).append(index)

    def find_deepest_failure(self, service: str) -> tuple[TraceSpan, str | None] | None:
        """Return the deepest failed span at or below a failed span of `service`, or None. The second item is the name
        of that span's peer, and is None if the peer reported a span of its own."""
        failures = [
            (depth, -index)
            for index, depth, is_under_failure in self._walk_spans(service)
            if is_under_failure and self._spans[index].failed
        ]
        if not failures:
            return None
        index = -max(failures)[1]  # on a tie, the earliest, which may have caused the others
        return self._spans[index], None if self._list_callee_spans(index) else self._spans[index].peer

    def list_callees(self, service: str) -> Iterator[tuple[str | None, str]]:
        """Yield the namespace and name of each callee of `service`."""
        for index, span in enumerate(self._spans):
            if span.service == service:
                callee_spans = self._list_callee_spans(index)
                yield from ((callee_span.namespace, callee_span.service) for callee_span in callee_spans)
                if not callee_spans and span.peer and span.peer != service:
                    yield None, span.peer

    def _list_callee_spans(self, index: int) -> list[TraceSpan]:
        children = (self._spans[child] for child in self._children[index])
        return [child for child in children if child.service != self._spans[index].service]

    def _walk_spans(self, service: str) -> Iterator[tuple[int, int, bool]]:
        """Yield each span's index once, with its depth and whether `service` failed at or above it."""
        visited: set[int] = set()
        # A span that is unreachable from the roots is in a cycle, or descends from one.
        for root in (*self._roots, *range(len(self._spans))):
            stack = [(root, 0, False)]
            while stack:
                index, depth, is_under_failure = stack.pop()
                if index not in visited:
                    visited.add(index)
                    span = self._spans[index]
                    is_under_failure = is_under_failure or (span.failed and span.service == service)
                    yield index, depth, is_under_failure
                    stack += [(child, depth + 1, is_under_failure) for child in self._children[index]]
