"""The bot's own Prometheus metrics, and the last error of each component."""

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, cast

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from graphs.errors import BackendError
from graphs.incident.graph import NodeFunction
from graphs.ports import Cluster, Context, KubernetesReader, LogStore, Metrics, Platform, Tracing
from graphs.ports.chat import ChatError

DURATION_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30)
log = structlog.get_logger()


class Telemetry:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        counter = partial(Counter, namespace="triaged", registry=self._registry)
        gauge = partial(Gauge, namespace="triaged", registry=self._registry)
        histogram = partial(Histogram, namespace="triaged", registry=self._registry, buckets=DURATION_BUCKETS)
        self.alerts_received = counter("alerts_received", "Alerts that were stored and acknowledged.", ["source"])
        self.requests_refused = counter("requests_refused", "Rejected HTTP requests.", ["status"])
        self.job_duration = histogram("job_seconds", "Duration of a job.", ["queue"])
        self.job_failures = counter("job_failures", "Failed job attempts. They are retried.", ["queue"])
        self.reports_dropped = counter("reports_dropped", "Reports dropped without delivery.", ["destination"])
        self.tokens = counter("model_tokens", "Tokens counted against the limits.", ["tier", "direction"])
        self.statements = counter("model_statements", "Statements in explanations of incidents.", ["result"])
        self._step_duration = histogram("step_seconds", "Duration of a graph step.", ["step"])
        self._backend_duration = histogram("backend_seconds", "Duration of a backend call.", ["backend"])
        self._backend_errors = counter("backend_errors", "Failed backend calls.", ["backend"])
        self._queue_length = gauge("queue_length", "Pending jobs, over all replicas.", ["queue"])
        self._queue_age = gauge("queue_age_seconds", "Age of the oldest pending job.", ["queue"])
        self._up = gauge("up", "Whether the last use of this component succeeded.", ["part"])
        self.last_errors: dict[str, str | None] = {}

    def record_health(self, component: str, error: Exception | str | None) -> None:
        """Record `error` as the health of `component`, where None means healthy.

        Only the transition to unhealthy is logged, because an outage repeats the error every second.
        """
        if error and not self.last_errors.get(component):
            log.warning("component unhealthy", component=component, error=str(error))
        self.last_errors[component] = str(error) if error else None

    def render_metrics[K: str](self, backlogs: Mapping[K, tuple[int, float]]) -> bytes:
        """Render all metrics. `backlogs` maps each job type to its job count and its oldest job's age in seconds."""
        self._queue_length.clear()
        self._queue_age.clear()
        for job_type, (size, age_seconds) in backlogs.items():
            self._queue_length.labels(job_type).set(size)
            self._queue_age.labels(job_type).set(age_seconds)
        for component, error in self.last_errors.items():
            self._up.labels(component).set(not error)
        return generate_latest(self._registry)

    def instrument_step(self, name: str, step: NodeFunction) -> NodeFunction:
        histogram = self._step_duration.labels(name)

        @wraps(step)
        async def run_timed_step(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = await step(*args, **kwargs)  # a step that interrupts is not counted
            histogram.observe(time.perf_counter() - started)
            return result

        return run_timed_step

    def instrument_context(self, context: Context) -> Context:
        return replace(
            context,
            platforms={name: self.instrument_adapter(name, port, Platform) for name, port in context.platforms.items()},
            cluster=self.instrument_adapter("kubernetes", context.cluster, Cluster),
            kubernetes=self.instrument_adapter("kubernetes", context.kubernetes, KubernetesReader),
            metrics=self.instrument_adapter("prometheus", context.metrics, Metrics),
            log_store=context.log_store and self.instrument_adapter("loki", context.log_store, LogStore),
            tracing=context.tracing and self.instrument_adapter("traces", context.tracing, Tracing),
        )

    def instrument_adapter[T](self, backend: str, adapter: T, port: type) -> T:
        """Return a proxy of `adapter` that records the duration and errors of each async method of `port`."""
        duration, error_counter = self._backend_duration.labels(backend), self._backend_errors.labels(backend)

        def wrap_method(name: str) -> Callable[..., Awaitable[Any]]:
            async def call_method(*args: Any, **kwargs: Any) -> Any:
                try:
                    with duration.time():
                        result = await getattr(adapter, name)(*args, **kwargs)
                except (BackendError, ChatError) as error:
                    error_counter.inc()
                    self.record_health(backend, error)
                    raise
                self.record_health(backend, None)
                return result

            return call_method

        methods = {name: wrap_method(name) for name, _ in inspect.getmembers(port, inspect.iscoroutinefunction)}
        return cast(T, _AdapterProxy(adapter, methods))


class _AdapterProxy:
    def __init__(self, wrapped: object, attributes: Mapping[str, object]) -> None:
        self._wrapped = wrapped
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> object:
        return getattr(self._wrapped, name)
