from graphs.models.base import Model


class FailingSpan(Model):
    """The deepest failed span of a trace, and the number of traces in which it is the deepest."""

    service: str
    operation: str
    error: str
    peer: str | None = None  # the callee, for a client span without a server span
    trace_count: int
    url: str  # of one example trace


class TraceSample(Model):
    """A sample of failing traces. It is not representative of error rates."""

    trace_count: int
    failing_spans: tuple[FailingSpan, ...]  # most common first
    callees: tuple[str, ...]  # direct callees, as name or namespace/name
    source: str
